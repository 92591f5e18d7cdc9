"""One table, shown in the terminal or written as Markdown or CSV."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.table import Table as RichTable

from detaug.detection.terminal import csv_cell, printable, stdout


@dataclass(frozen=True, slots=True)
class ReportTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    text_columns: int = 1  # this many columns align left; the rest hold numbers

    def show(self) -> None:
        """Print to standard output."""
        table = RichTable(box=box.SIMPLE_HEAD)
        for column, name in enumerate(self.header):
            left = column < self.text_columns
            table.add_column(printable(name), justify="left" if left else "right", overflow="fold")
        for row in self.rows:
            table.add_row(*map(printable, row))
        stdout.print(printable(self.title), style="bold", soft_wrap=True)
        stdout.print(table)
        if self.note:
            stdout.print(printable(self.note), end="\n\n")

    def markdown(self) -> str:
        rule = ["---" if i < self.text_columns else "---:" for i in range(len(self.header))]
        header, *rows = ([_markdown(cell) for cell in row] for row in (self.header, *self.rows))
        grid = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        parts = (f"### {_markdown(self.title)}", grid, _markdown(self.note))
        return "\n\n".join(filter(None, parts)) + "\n"

    def csv(self) -> str:
        buffer = io.StringIO()
        csv.writer(buffer).writerows(map(csv_cell, row) for row in (self.header, *self.rows))
        return buffer.getvalue()


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", printable(text))
