"""Write settings.md from the code: `python docs/make_settings.py`."""

import json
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


def cells(field) -> str:
    default = "" if field.is_required() else f"`{json.dumps(field.default).strip(chr(34))}`"
    text = " ".join(field.description.split())
    if get_origin(field.annotation) is Literal:
        text += f" One of {', '.join(f'`{name}`' for name in get_args(field.annotation))}."
    return f"{default} | {text}"


def page() -> str:
    sections = {}
    for key, field in setting_fields():
        *path, name = key.split(".")
        title = "Each detector's own" if len(path) > 1 else path[0] if path else "General"
        # Detectors that share a setting share its row.
        sections.setdefault(title, {}).setdefault((name, cells(field)), []).append(f"`{key}`")
    parts = [INTRODUCTION]
    for title, settings in sections.items():
        rows = "\n".join(f"| {', '.join(keys)} | {rest} |" for (_, rest), keys in settings.items())
        parts.append(f"## {title}\n\n| Setting | Default | Meaning |\n|---|---|---|\n{rows}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
