"""Makes a package load each name that it re-exports when that name is first used.

A vendor's SDK imports hundreds of modules as its packages load, and a session uses a few of them. Only the sandboxed
worker does this, so importing omni changes nothing in a user's program.
"""

import re
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_RELATIVE_IMPORT = re.compile(r"^from (\.[\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_NAME = re.compile(r"(\w+)(?: as (\w+))?")
_COMMENT = re.compile(r"#.*")


def load_on_use(*packages: str) -> None:
    """It affects those that are not imported yet. Their `__init__.py` must do nothing that other modules count on."""
    sys.meta_path.insert(0, _Finder(packages))


def import_on_use(name: str) -> None:
    """Has `import name` give a stand-in for a module, which imports the real one when one of its names is used."""
    stand_in = ModuleType(name)

    def load(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if sys.modules[name] is stand_in:
            del sys.modules[name]
        return getattr(import_module(name), attribute)

    vars(stand_in)["__getattr__"] = load
    package, _, last = name.rpartition(".")
    if sys.modules.setdefault(name, stand_in) is stand_in and package:
        setattr(import_module(package), last, stand_in)


class _Finder:
    def __init__(self, packages: Sequence[str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in self._packages:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    """Runs a package's `__init__.py` only for a name that the file itself defines."""

    def exec_module(self, module: ModuleType) -> None:
        exports = _exports(self.get_source(self.name) or "")

        def load(name: str) -> Any:
            if name in exports:
                source, original = exports[name]
                value = getattr(import_module(source, self.name), original)
                setattr(module, name, value)
                return value
            if find_spec(f"{self.name}.{name}"):
                return import_module(f"{self.name}.{name}")
            if name.startswith("__") and name not in ("__all__", "__version__"):
                raise AttributeError(name)  # Python's own tools ask every module for such names.

            del module.__getattr__
            SourceFileLoader.exec_module(self, module)
            return getattr(module, name)

        vars(module)["__getattr__"] = load


def _exports(source: str) -> dict[str, tuple[str, str]]:
    """For each name that a file imports from its own package: the module, and the name there."""
    exports = {}
    for module, names in _RELATIVE_IMPORT.findall(_COMMENT.sub("", source)):
        for original, alias in _NAME.findall(names):
            exports[alias or original] = (module, original)
    return exports
