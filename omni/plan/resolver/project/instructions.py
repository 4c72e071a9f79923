"""A project's instructions: CLAUDE.md, AGENTS.md and their kin in any folder, their imports, and folders of rules."""

from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from posixpath import dirname, join

from omni.core import globs
from omni.core.project import InstructionFile
from omni.plan.resolver.project.files import SetupFiles, walk, warn
from omni.plan.resolver.project.markdown import Page, imports, read_page, without_comments
from omni.spec.place import Place

MAX_HOPS = 4
MAX_CHARACTERS = 1_000_000
RULE_FOLDERS = (".claude/rules", ".agents/rules", ".qwen/rules", ".github/instructions", ".cursor/rules")
_FILES_OF_A_FOLDER = (
    ("CLAUDE.md",),
    (".claude/CLAUDE.md",),
    ("AGENTS.override.md", "AGENTS.md"),
    ("GEMINI.md",),
    ("QWEN.md",),
    (".hermes.md", "HERMES.md"),
    (".kimi-code/AGENTS.md",),
    (".github/copilot-instructions.md",),
)
"""Of each group, only the first that is there counts."""
_MARKDOWN = (".md", ".mdc")
_SCOPE_KEYS = ("paths", "applyTo", "globs")
"""The vendors' names for the files that a rule is for."""


class InstructionReader:
    """Collects files of instructions. A text that several files hold, link to or import is taken once."""

    def __init__(self, files: SetupFiles, is_denied: Callable[[str], bool] = lambda _: False) -> None:
        """`is_denied` says whether a rule forbids reading a file."""
        self.found: list[InstructionFile] = []
        self._files = files
        self._is_denied = is_denied
        self._taken: set[tuple[str, tuple[str, ...]]] = set()
        """Each text with the paths that it is for."""
        self._characters = 0

    def add_folders(self, folders: Iterable[str], cwd: str) -> None:
        """The files of `cwd` and the folders above it hold from the start, and the others once the agent is there."""
        start = PurePosixPath(cwd)
        from_the_start = [str(folder) for folder in (*reversed(start.parents), start)]
        for folder in from_the_start:
            self.add_folder("" if folder == "." else folder)
        for folder in sorted(set(folders) - {"", *from_the_start}):
            self.add_folder(folder, paths=(f"{globs.literal(folder)}/**",))

    def add_rules(self, folder: str) -> None:
        """Each Markdown file in a folder. Its front matter may name the files that it is for."""
        for path in walk(self._files, folder):
            page = self._page(path) if path.endswith(_MARKDOWN) else None
            if not page:
                continue

            paths = self._paths_of(page)
            if "**" in paths:
                self._add(page, (), hops=0)
            elif paths or not _is_only_on_request(page):
                self._add(page, paths, hops=0)
            else:
                fix = "Make it a skill, or name the files that it is for."
                warn(self._files, Place(path), "this rule holds only on request, so the model does not get it", fix)

    def add_file(self, path: str, paths: tuple[str, ...] = ()) -> bool:
        """Returns whether there is such a file."""
        page = self._page(path)
        if page:
            self._add(page, paths, hops=0)
        return page is not None

    def add_folder(self, folder: str, paths: tuple[str, ...] = ()) -> None:
        for names in _FILES_OF_A_FOLDER:
            for name in names:
                if self.add_file(join(folder, name), paths):
                    break

    def _page(self, path: str) -> Page | None:
        text = self._files.text(path)
        if text is None:
            return None
        if self._is_denied(path) or self._is_denied(self._files.real(path)):
            warn(self._files, Place(path), "a deny rule covers this file, so the model does not get it")
            return None
        if self._files.real(path).endswith(_MARKDOWN):
            return read_page(text, path)
        return Page(Place(path, {}), text, 1)

    def _add(self, page: Page, paths: tuple[str, ...], hops: int) -> None:
        file = page.front.file
        is_markdown = self._files.real(file).endswith(_MARKDOWN)
        text = without_comments(page) if is_markdown else page.body.strip()
        if not text or not self._taken.isdisjoint({(text, ()), (text, paths)}):
            return
        self._taken.add((text, paths))

        self._characters += len(text)
        if self._characters > MAX_CHARACTERS:
            message = f"this is left out, since the instructions are over the limit of {MAX_CHARACTERS:,} characters"
            warn(self._files, Place(file), message)
            return
        self.found.append(InstructionFile(file=file, text=text, paths=paths))
        if is_markdown:
            self._add_imports(page, paths, hops + 1)

    def _add_imports(self, page: Page, paths: tuple[str, ...], hops: int) -> None:
        for written, line in imports(page):
            at = Place(page.front.file, line=line)
            path = self._files.imported(at, written)
            if path and hops > MAX_HOPS:
                warn(self._files, at, f"`@{written}` is more than {MAX_HOPS} imports deep, so it is not imported")
            elif path:
                imported = self._page(path)
                if imported:
                    self._add(imported, paths, hops)

    def _paths_of(self, page: Page) -> tuple[str, ...]:
        """There are none for a rule that holds everywhere."""
        if (page.front / "alwaysApply").value is True:
            return ()

        paths = []
        for key in _SCOPE_KEYS:
            for written in page.items(key):
                try:
                    paths += globs.without_braces(_from_the_root(written, key))
                except ValueError as error:
                    warn(self._files, page.front / key, f"this rule holds everywhere, since {error}")
                    return ()
        return tuple(paths)


def _from_the_root(glob: str, key: str) -> str:
    """Under `globs`, a pattern with no folder in it matches at any depth."""
    if key == "globs" and "/" not in glob:
        return f"**/{glob}"
    return glob.removeprefix("./").strip("/")


def _is_only_on_request(page: Page) -> bool:
    """Whether a rule that names no files is, for its vendor, one that a person or the model must ask for."""
    if page.front.file.endswith(".mdc"):
        return (page.front / "alwaysApply").value is not True
    return page.text("trigger") in ("manual", "model_decision")


def folder_of(path: str) -> str:
    """The folder that a file of instructions speaks for."""
    return dirname(path).removesuffix(".claude").rstrip("/")
