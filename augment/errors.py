"""The one error for bad input, and the wording of "did you mean"."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class InputError(ValueError):
    """Something the user gave cannot be used. The message is one line: place, cause, remedy."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that names the nearest valid name, or else the choices."""
    choices = {choice.lower(): choice for choice in known}
    if nearest := get_close_matches(name.lower(), choices, n=1):
        return f"Did you mean {choices[nearest[0]]!r}?"
    listed = sorted(choices.values())
    return f"Choose from: {', '.join(listed[:12])}{', ...' if len(listed) > 12 else '.'}"


def existing(path: Path, what: str) -> Path:
    """Return `path`, or raise an error that names its nearest existing neighbour."""
    if path.exists():
        return path
    missing = next((part for part in reversed(path.parents) if not part.exists()), path)
    siblings = [entry.name for entry in missing.parent.glob("*")]
    nearest = get_close_matches(missing.name, siblings, n=1)
    hint = f" Did you mean {str(missing.with_name(nearest[0]))!r}?" if nearest else ""
    raise InputError(f"{what} {str(path)!r} does not exist.{hint}")
