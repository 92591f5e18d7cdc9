"""Policies and operations for people to read."""

from collections.abc import Iterable

from rich.padding import Padding

from detaug.augment.describe import op_parameters, policy_notes, policy_rows
from detaug.augment.policies import Document
from detaug.augment.registry import Op
from detaug.detection.reports.tables import ReportTable
from detaug.detection.terminal import printable, stdout


def policy_table(document: Document) -> ReportTable:
    title = ": ".join(filter(None, (document["name"], document["description"])))
    header = ["When", "Operation", "Chance", "Amount"]
    return ReportTable(title, header, policy_rows(document), " ".join(policy_notes(document)), 4)


def show_ops(ops: Iterable[Op]) -> None:
    """Print a short paragraph for each; a table would break the long names across lines."""
    for op in ops:
        stdout.print(op.name + (f" (or {op.alias})" if op.alias else ""), style="bold")
        for text in filter(None, (op.summary, op_parameters(op))):
            stdout.print(Padding.indent(printable(text), 4))
    stdout.print("\none_of, some_of and sequence group the steps listed under their `steps`.")
