"""`detaug policy`"""

from pathlib import Path
from typing import Annotated

import typer

from detaug.cli import options
from detaug.detection.outputs import write
from detaug.detection.terminal import print_json, say

app = typer.Typer(
    help="List, explain and import augmentation policies.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command("list")
def list_presets(as_json: options.Json = False) -> None:
    """List the presets and published policies."""
    from detaug.augment import policy_document, preset_names
    from detaug.detection.reports.tables import ReportTable

    presets = {name: policy_document(name)["description"] for name in preset_names()}
    if as_json:
        print_json({"presets": [{"name": k, "description": v} for k, v in presets.items()]})
    else:
        ReportTable(
            "Presets", ["Name", "What it does"], list(presets.items()), text_columns=2
        ).show()


@app.command("ops")
def list_ops(plugins: options.Plugins = None, as_json: options.Json = False) -> None:
    """List the operations with their parameters."""
    from detaug.augment import operations
    from detaug.augment.describe import op_facts
    from detaug.detection.reports.policy import show_ops

    options.load(plugins)
    ops = operations().values()
    if as_json:
        print_json({"ops": [op_facts(op) for op in ops]})
    else:
        show_ops(ops)


@app.command("show")
def show(
    augment: Annotated[str, typer.Argument(metavar="AUGMENT", help="A preset or a policy file.")],
    plugins: options.Plugins = None,
    as_yaml: Annotated[bool, typer.Option("--yaml", help="Print it as a file to edit.")] = False,
    as_json: options.Json = False,
) -> None:
    """Explain a policy in degrees and pixels."""
    from detaug.augment import policy_document, policy_yaml
    from detaug.detection.reports.policy import policy_table

    options.load(plugins)
    document = policy_document(augment)
    if as_json:
        print_json(document)
    elif as_yaml:
        print(policy_yaml(document), end="")
    else:
        policy_table(document).show()


@app.command("import")
def import_config(
    config: Annotated[Path, typer.Argument(metavar="pipeline.config")],
    out: Annotated[Path | None, typer.Option(help="A file to write. [default: print]")] = None,
    as_json: options.Json = False,
) -> None:
    """Convert the augmentation of a TensorFlow pipeline.config to a policy."""
    from detaug.augment import policy_yaml
    from detaug.augment.tensorflow_config import import_pipeline_config

    document = import_pipeline_config(config)
    if out:
        document["name"] = out.stem
        write(out, policy_yaml(document), "policy import")
        say(f"Wrote {out}")
    if as_json:
        print_json(document)
    elif not out:
        print(policy_yaml(document), end="")
