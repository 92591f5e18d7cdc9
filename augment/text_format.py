"""Read protobuf's text format without a schema, as TensorFlow's `pipeline.config` needs."""

import re
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from detaug.augment.errors import InputError
from detaug.augment.yaml_files import MAX_BYTES, MAX_DEPTH

_TOKEN = re.compile(r"""\#[^\n]*|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|[\w.+-]+|\n|\S""")
_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)(e[-+]?\d++)?f?", re.IGNORECASE)
_CLOSER = {"{": "}", "<": ">"}


class TextField(NamedTuple):
    """One field. A repeated field is several entries, and a message is a list of them."""

    name: str
    value: Any
    line: int


def read_text_format(path: Path) -> list[TextField]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path}: not a text file in UTF-8. Save it as UTF-8.") from None
    return _Parser(text, path).message("", 0)


class _Parser:
    def __init__(self, text: str, path: Path) -> None:
        self._tokens, self._path, self._line = _TOKEN.finditer(text), path, 1
        self._token = ""
        self._advance()

    def message(self, closer: str, depth: int) -> list[TextField]:
        if depth > MAX_DEPTH:
            self._fail(f"at most {MAX_DEPTH} levels of nesting")
        entries = []
        while not self._accept(closer):
            if not self._token.isidentifier():
                self._fail(f"a field's name or {closer!r}" if closer else "a field's name")
            line, name = self._line, self._advance()
            if not self._accept(":") and self._token not in (*_CLOSER, "["):
                self._fail(f"':' or '{{' after {name}")
            if self._accept("["):
                while not self._accept("]"):
                    entries.append(TextField(name, self._value(depth), line))
                    self._accept(",")
            else:
                entries.append(TextField(name, self._value(depth), line))
            self._accept(",", ";")
        return entries

    def _value(self, depth: int) -> Any:
        token = self._token
        if token in _CLOSER:
            return self.message(_CLOSER[self._advance()], depth + 1)
        if token.startswith(("'", '"')):
            parts = []
            while self._token.startswith(("'", '"')):
                if len(self._token) < 2 or self._token[-1] != self._token[0]:
                    self._fail("a closing quote")
                parts.append(self._advance()[1:-1])
            return "".join(parts)
        if _NUMBER.fullmatch(token):
            number = float(self._advance().rstrip("fF"))
            return int(number) if number.is_integer() else number
        if not token.lstrip("-").replace("_", "").isalnum():
            self._fail("a value")
        word = self._advance().lower()
        return {"true": True, "t": True, "false": False, "f": False}.get(word, word)

    def _accept(self, *tokens: str) -> bool:
        found = self._token in tokens
        if found:
            self._advance()
        return found

    def _advance(self) -> str:
        """Return the current token and move to the next, which is empty at the end."""
        current, self._token = self._token, ""
        for match in self._tokens:
            if match[0] == "\n":
                self._line += 1
            elif match[0][0] != "#":
                self._token = match[0]
                break
        return current

    def _fail(self, expected: str) -> NoReturn:
        found = repr(self._token[:40]) if self._token else "the end of the file"
        raise InputError(f"{self._path}, line {self._line}: expected {expected}, found {found}.")
