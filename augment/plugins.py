"""Load users' code, and keep what it registers: operations, detectors and trainers."""

import ast
import hashlib
import importlib.util
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from detaug.augment.errors import InputError, existing, suggest

ENTRY_POINT_GROUP = "detaug.ops"

registries: list["Registry[Any]"] = []
plugin_files: dict[str, Path] = {}  # by module name


class Registry[T]:
    """Things by name: those of the modules in our own `package`, and users'."""

    def __init__(self, kind: str, package: str) -> None:
        self.kind, self._package = kind, package
        self.entries: dict[str, tuple[T, str]] = {}  # each with the module that defines it
        registries.append(self)

    def add(self, name: str, thing: T, module: str) -> None:
        if not _is_ours(module):
            _import_all(self._package)
        if name in self.entries:
            raise InputError(f"the {self.kind} {name!r} exists already. Rename it.")
        self.entries[name] = thing, module

    def all(self) -> dict[str, T]:
        _import_all(self._package)
        _load_entry_points()
        return {name: thing for name, (thing, _) in self.entries.items()}

    def __getitem__(self, name: str) -> T:
        _import_all(self._package)
        if name not in self.entries and name not in (known := self.all()):
            raise self.unknown(name, known)
        return self.entries[name][0]

    def unknown(self, name: str, known: Iterable[str], where: str = "") -> InputError:
        hint = f"{suggest(name, known)} Your own need --plugin FILE."
        return InputError(f"{where}unknown {self.kind} {name!r}. {hint}")

    def checksum(self, name: str) -> str | None:
        """Of a user's code for `name` and the helper modules that it imports; None for our own."""
        self[name]
        if _is_ours(module := self.entries[name][1]):
            return None
        files = _code_files(module, module.partition(".")[0], set())
        return hashlib.sha256(b"\0".join(sorted(map(Path.read_bytes, files)))).hexdigest()[:12]


class LoadedPlugins:
    """Unpickling this loads into another process the users' code that this one has."""

    def __reduce__(self) -> tuple[Any, ...]:
        modules = {module: None for r in registries for _, module in r.entries.values()}
        return _load, ([plugin_files.get(name, name) for name in modules if not _is_ours(name)],)


def load_plugins(paths: Sequence[Path]) -> None:
    """Run each Python file once, so that what it decorates is registered."""
    for given in paths:
        path = existing(Path(given), "plug-in file").resolve()
        name = f"detaug_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
        if name in plugin_files:
            continue
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise InputError(f"{given}: a plug-in must be a Python file ending in .py.")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path += {str(path.parent)} - set(sys.path)  # for the helper modules beside it
        try:
            spec.loader.exec_module(sys.modules[name])
        except Exception as error:
            del sys.modules[name]
            for registry in registries:
                registry.entries = {k: v for k, v in registry.entries.items() if v[1] != name}
            frames = traceback.extract_tb(error.__traceback__)
            line = "".join([f", line {f.lineno}" for f in frames if f.filename == str(path)][-1:])
            raise InputError(f"{given}{line}: {type(error).__name__}: {error}") from error
        plugin_files[name] = path


def _load(sources: Sequence[Path | str]) -> LoadedPlugins:
    for source in sources:
        load_plugins([source]) if isinstance(source, Path) else import_module(source)
    return LoadedPlugins()


def _is_ours(module: str) -> bool:
    return module.startswith("detaug.")


def _code_files(module: str, package: str, seen: set[str]) -> Iterator[Path]:
    """A module's file, and those of its imports that are in its package or are not installed."""
    seen.add(module)
    file = getattr(sys.modules.get(module), "__file__", None)
    with suppress(ImportError, ValueError):  # a name within a module, or an optional import
        own = module.partition(".")[0] == package or "." not in module
        file = file or getattr(own and importlib.util.find_spec(module), "origin", None)
    installed = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")]
    if not (file and file.endswith(".py")) or _is_ours(module):
        return
    library = "site-packages" in file or file.startswith(tuple(installed))
    if library and module.partition(".")[0] != package:
        return
    yield (path := Path(file))
    parent = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_bytes())):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom) and (parent or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), parent)
            names = [base, *(f"{base}.{alias.name}" for alias in node.names)]
        for name in (name for name in names if name not in seen):
            yield from _code_files(name, package, seen)


@cache
def _import_all(package: str) -> None:
    for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
        import_module(module.name)


@cache
def _load_entry_points() -> None:
    # All of them, whatever a policy asks for: a policy file never chooses what gets imported.
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except Exception as error:
            raise InputError(f"the installed plug-in {entry.value!r} failed: {error}") from error
