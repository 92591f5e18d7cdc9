"""What reading a data set repaired, doubted or could not do."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from detaug.augment.errors import InputError

Level = Literal["error", "warning", "note"]
LEVELS: tuple[Level, ...] = ("error", "warning", "note")


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level  # an error stops training, a warning deserves a look, a note is routine
    kind: str  # a stable name, such as "box-clipped"
    file: str
    message: str
    count: int = 1  # the boxes or images that it stands for
    # For a picture: the images that it is about, where `file` is not one, and a box in them.
    images: tuple[str, ...] = field(default=(), compare=False)
    box: tuple[float, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return f"{self.file}: {self.message}"


class Findings(list[Finding]):
    def error(self, kind: str, file: Path | str, message: str, count: int = 1) -> None:
        self.append(Finding("error", kind, str(file), message, count))

    def warn(
        self,
        kind: str,
        file: Path | str,
        message: str,
        count: int = 1,
        images: Iterable[Path | str] = (),
        box: Iterable[float] = (),
    ) -> None:
        shown = tuple(map(str, images)), tuple(box)
        self.append(Finding("warning", kind, str(file), message, count, *shown))

    def note(self, kind: str, file: Path | str, message: str, count: int = 1) -> None:
        self.append(Finding("note", kind, str(file), message, count))

    def raise_errors(self, remedy: str = "") -> None:
        """Raise the first error, if there is one."""
        if errors := [finding for finding in self if finding.level == "error"]:
            more = f" ({len(errors) - 1:,} more, which `detaug check` lists.)" if errors[1:] else ""
            raise InputError(f"{errors[0]}{more} {remedy}".rstrip())


class FileError(InputError):
    """One file cannot be used; a reader may record that and go on to the next."""

    def __init__(self, file: Path | str, cause: str) -> None:
        super().__init__(file, cause)
        self.file, self.cause = str(file), cause

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


def by_kind(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Group findings, the gravest kinds first."""
    groups: dict[tuple[Level, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.level, finding.kind), []).append(finding)
    return sorted(groups.values(), key=lambda group: LEVELS.index(group[0].level))


def digest(group: list[Finding]) -> str:
    """Return one line for findings of one kind: the first, and how many more there are."""
    return f"{group[0]} ({len(group) - 1:,} more like it)" if group[1:] else str(group[0])


def counted(number: int, noun: str) -> str:
    plural = "es" if noun.endswith(("x", "s")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"
