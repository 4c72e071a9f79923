"""The repository's code that a plan needs, found by reading it. None of it is imported."""

import ast
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from itertools import pairwise
from posixpath import dirname, join

from omni.core.errors import did_you_mean
from omni.plan.resolver.refusals import refuse_tokens
from omni.plan.resolver.sources import Sources
from omni.spec.place import Place

MAX_FILES = 500
SCRIPTS = (".py", ".ts", ".js", ".mjs", ".cjs", ".sh")
_GENERATED = re.compile(r"(^|/)(\.?venv|node_modules|dist|build)/")
_SCRIPT_IMPORT = re.compile(r"""\b(?:from|import|require)\s*\(?\s*["'](\.\.?/[^"'\n]+)["']""")


def locate(
    sources: Sources,
    dotted: str,
    folder: str,
    at: Place,
) -> tuple[str, dict[str, str]]:
    """The file of `module.function` and all the code that goes with it; no file for an installed package's."""
    if not re.fullmatch(r"[^\W\d][\w-]*(\.[\w-]+)+", dotted):
        sources.report(at.problem("invalid-value", f"`{dotted}` does not name a function", "Write `module.function`."))
        return "", {}

    module, _, function = dotted.rpartition(".")
    bases = _bases(sources, folder)
    for base in bases:
        paths = _module_files(sources, base, module)
        if paths:
            _check_defines(sources, paths[-1], function, at)
            return paths[-1], with_imports(sources, paths, (base, *bases))

    if not _is_installed(module):
        fix = f"Add {module.replace('.', '/')}.py beside this file or in a folder above it, or install its package."
        sources.report(at.problem("missing-file", f"no module `{module}`", fix))
    return "", {}


def with_imports(sources: Sources, paths: list[str], bases: tuple[str, ...] = ()) -> dict[str, str]:
    """The text of some files, and of every file of the repository that they import."""
    bases = bases or _bases(sources, dirname(paths[0]))
    files: dict[str, str] = {}
    queue = list(paths)
    for path in queue:
        if path in files:
            continue
        text = sources.text(path)
        if text is None:
            continue
        if len(files) == MAX_FILES:
            sources.report(Place(paths[-1]).problem("limit", f"this code imports more than {MAX_FILES} files"))
            break

        files[path] = text
        refuse_tokens(sources, path)
        if path.endswith(".py"):
            queue += _python_imports(sources, path, bases)
        else:
            queue += _script_imports(sources, path, text)
    return files


def launched(sources: Sources, words: Sequence[str], cwd: str) -> dict[str, str]:
    """The repository's scripts that a command line names, and the Python that they import."""
    files: dict[str, str] = {}
    for name in _possible_files(words):
        path = sources.join("", join(cwd, name)) or ""
        if not path.endswith(SCRIPTS) or _GENERATED.search(path):
            continue
        if not sources.peek(path) and not sources.is_converted(path):
            continue

        refuse_tokens(sources, path)
        if path.endswith(".py"):
            files |= with_imports(sources, [path])
        else:
            files[path] = sources.text(path) or ""
    return files


def _possible_files(words: Sequence[str]) -> Iterator[str]:
    """Each word of a command line, but for `-m MODULE` the files that Python would run."""
    for before, word in pairwise(("", *words)):
        if before == "-m":
            module = word.replace(".", "/")
            yield f"{module}.py"
            yield f"{module}/__main__.py"
        else:
            yield word


def _is_installed(module: str) -> bool:
    package = module.partition(".")[0]
    site_folders = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    return package in sys.stdlib_module_names or bool(PathFinder.find_spec(package, site_folders))


def _bases(sources: Sources, folder: str) -> tuple[str, ...]:
    """Where a module is looked for: a folder, those above it, and `src`."""
    top = sources.top(folder)
    if folder == top:
        return top, join(top, "src")
    return folder, *_bases(sources, dirname(folder))


def _module_files(sources: Sources, base: str, module: str) -> list[str]:
    """A module's file, after the `__init__.py` of each package that it is in. Empty when it is not under `base`."""
    parts = [part for part in module.split(".") if part]
    stem = join(base, *parts)
    own = _existing(sources, [join(stem, "__init__.py"), f"{stem}.py"])
    if not own:
        return []

    packages = [join(base, *parts[:depth], "__init__.py") for depth in range(1, len(parts))]
    return [*_existing(sources, packages), own[0]]


def _existing(sources: Sources, paths: list[str]) -> list[str]:
    return [path for path in paths if sources.is_file(path)]


def _syntax_tree(sources: Sources, path: str) -> ast.Module | None:
    """None when the file cannot be read or is not Python, which is reported."""

    def parse() -> ast.Module | None:
        text = sources.text(path)
        if text is None:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(text)
        except SyntaxError as error:
            place = Place(path, line=error.lineno or 1, column=error.offset or 0)
            reason = error.msg
        except (ValueError, RecursionError, MemoryError) as error:
            place = Place(path)
            reason = str(error)
        sources.report(place.problem("python-syntax", f"not valid Python: {reason}"))
        return None

    return sources.once(("python", path), parse)


def _check_defines(sources: Sources, path: str, function: str, at: Place) -> None:
    tree = _syntax_tree(sources, path)
    if tree is None:
        return
    names = _top_level_names(tree)
    may_define_any = "*" in names or "__getattr__" in names
    if function not in names and not may_define_any:
        sources.report(at.problem("missing-function", f"{path} defines no `{function}`", did_you_mean(function, names)))


def _top_level_names(tree: ast.Module) -> set[str]:
    """All that a module may define, import or assign, on whichever branch."""
    names = set()
    queue: list[ast.AST] = list(tree.body)
    for node in queue:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        else:
            queue += ast.iter_child_nodes(node)
    return names


def _python_imports(sources: Sources, path: str, bases: tuple[str, ...]) -> Iterator[str]:
    tree = _syntax_tree(sources, path)
    if tree is None:
        return

    absolute_bases = (dirname(path), *bases)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _first_found(sources, absolute_bases, alias.name)
        elif isinstance(node, ast.ImportFrom):
            where = absolute_bases
            if node.level:  # Each dot after the first goes up a folder.
                where = _bases(sources, dirname(path))[node.level - 1 : node.level]
            package = node.module or ""
            yield from _first_found(sources, where, package)
            for alias in node.names:  # Any name may be a module of the package.
                yield from _first_found(sources, where, f"{package}.{alias.name}")


def _first_found(sources: Sources, bases: tuple[str, ...], module: str) -> list[str]:
    for base in bases:
        paths = _module_files(sources, base, module)
        if paths:
            return paths
    return []


def _script_imports(sources: Sources, path: str, text: str) -> Iterator[str]:
    """The files that TypeScript or JavaScript imports by a relative path."""
    for written in _SCRIPT_IMPORT.findall(text):
        stem = sources.join(dirname(path), written)
        if stem:
            as_typescript = f"{stem.removesuffix('.js')}.ts"
            found = _existing(sources, [stem, as_typescript, f"{stem}.js", f"{stem}/index.ts"])
            yield from found[:1]
