"""Write settings.md from the code: `python docs/make_settings.py`."""

import json
from itertools import groupby
from pathlib import Path
from typing import Literal, get_args, get_origin

from detaug.detection.config import setting_fields

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """# Settings

A recipe is one YAML file with no inheritance; what it leaves out has the default below. Change
settings after its name, or copy a run's `config.yaml` and edit that:

```sh
detaug train quick data.image_size=320 train.epochs=30 --data DATA
```

Paths in a file are relative to that file, and on the command line to the working folder. An
unknown or repeated key is an error. A file that gives no length trains for 12 epochs.
"""


def row(key, field) -> str:
    default = "" if field.is_required() else f"`{json.dumps(field.default).strip(chr(34))}`"
    text = " ".join(field.description.split())
    if get_origin(field.annotation) is Literal:
        text += f" One of {', '.join(f'`{name}`' for name in get_args(field.annotation))}."
    return f"| `{key}` | {default} | {text} |"


def page() -> str:
    def section(item):
        return item[0].rpartition(".")[0]

    parts = [INTRODUCTION]
    order = list(dict.fromkeys(map(section, setting_fields())))
    fields = sorted(setting_fields(), key=lambda item: order.index(section(item)))
    for name, items in groupby(fields, section):
        rows = "\n".join(row(*item) for item in items)
        parts.append(
            f"## {name or 'General'}\n\n| Setting | Default | Meaning |\n|---|---|---|\n{rows}\n"
        )
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
