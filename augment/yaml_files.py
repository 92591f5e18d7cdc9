"""Read YAML from users: plain data only, of bounded size."""

from pathlib import Path
from typing import Any

import yaml

from detaug.augment.errors import InputError

MAX_BYTES = 4_000_000
MAX_DEPTH = 64
MAX_VALUES = 200_000


def read_yaml(path: Path, *, as_text: bool = False) -> Any:
    """Parse a file. With `as_text` every scalar stays a string, so a class named `no` survives."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes for YAML.")
    return parse_yaml(content, str(path), as_text=as_text)


def parse_yaml(content: bytes | str, source: str, *, as_text: bool = False) -> Any:
    """Parse a document; `source` names it in errors."""
    try:
        _check_shape(content, source)
        return yaml.load(content, yaml.BaseLoader if as_text else _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raw = content.encode(errors="replace") if isinstance(content, str) else content
        hint = " Replace its no-break spaces with plain ones." * ("\xa0".encode() in raw)
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise InputError(f"{source}: not a text file in UTF-8. Save it as UTF-8.") from None


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, whose first value would otherwise vanish."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"{key.value!r} is given twice", key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# A name such as 2027-01-04 is text: no setting is a date.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _check_shape(content: bytes | str, source: str) -> None:
    """Measure depth and size, aliases expanded, from the parser's events alone."""
    total = 0
    anchored: dict[str | None, tuple[int, int]] = {}  # values and height under each anchor
    opened: list[tuple[str | None, int]] = []
    heights = [0]
    for event in yaml.parse(content, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            anchored[event.anchor] = (MAX_VALUES, 0)  # an alias to an open anchor never ends
            opened.append((event.anchor, total))
            heights.append(0)
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            height = heights.pop() + 1
            anchored[anchor] = (total - start, height)
            heights[-1] = max(heights[-1], height)
        elif isinstance(event, yaml.AliasEvent):
            values, height = anchored.get(event.anchor, (1, 0))
            total += values
            heights[-1] = max(heights[-1], height)
        elif isinstance(event, yaml.ScalarEvent):
            total += 1
        if len(opened) + heights[-1] > MAX_DEPTH:
            raise InputError(f"{source}: nested deeper than the limit of {MAX_DEPTH} levels.")
        if total > MAX_VALUES:
            raise InputError(f"{source}: expands past the limit of {MAX_VALUES:,} values.")
