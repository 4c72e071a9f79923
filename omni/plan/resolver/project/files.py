"""Which files a project's set-up may be read from.

A plan is committed with each transcript, so it takes only the files that the team shares.
"""

from collections.abc import Iterator
from dataclasses import replace
from posixpath import basename
from typing import Protocol

from omni.core.errors import Diagnostic
from omni.core.key_files import is_key_file, is_settings_name
from omni.plan.resolver.sources import Sources
from omni.spec.place import Place
from omni.transcript.secrets import Secrets

MAX_DEPTH = 8
MAX_FILES_IN_A_FOLDER = 500


class SetupFiles(Protocol):
    """The files behind a set-up: the repository's shared ones, or a person's own."""

    def text(self, path: str) -> str | None:
        """None when there is no such file, or when it may not be read."""

    def list(self, folder: str) -> list[str]: ...

    def is_folder(self, path: str) -> bool: ...

    def real(self, path: str) -> str:
        """Where a path leads once its links are followed."""

    def imported(self, at: Place, written: str) -> str | None:
        """The file that `@written` brings into the file of `at`; None if there is none that it may bring."""

    def report(self, problem: Diagnostic) -> None: ...


def warn(files: SetupFiles, at: Place, message: str, fix: str = "") -> None:
    """Names something that omni does not honour."""
    files.report(at.problem("not-honoured", message, fix, "warning"))


def walk(files: SetupFiles, folder: str) -> list[str]:
    """The files in a folder and below it."""
    found = []
    for count, path in enumerate(_below(files, folder, depth=0)):
        if count == MAX_FILES_IN_A_FOLDER:
            warn(files, Place(folder), f"only the first {MAX_FILES_IN_A_FOLDER} files of this folder are read")
            break
        found.append(path)
    return found


def _below(files: SetupFiles, folder: str, depth: int) -> Iterator[str]:
    for path in files.list(folder):
        if not files.is_folder(path):
            yield path
        elif depth < MAX_DEPTH:
            yield from _below(files, path, depth + 1)


class SharedFiles:
    """The repository's files that git does not ignore and that omni does not hide from agents."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources

    def exact_text(self, path: str) -> str | None:
        """For a file of settings. One that cannot be read is an error, since it may hold a deny rule."""
        if not self.sources.is_file(path) or self._is_left_out(path):
            return None
        return self.sources.text(path)

    def text(self, path: str) -> str | None:
        """For prose. The agent can do without a file that cannot be read, so that is only a warning."""
        sources = self.sources
        text, trace = sources.traced(lambda: self.exact_text(path))
        sources.trace.inputs |= trace.inputs
        for problem in trace.problems:
            sources.report(replace(problem, severity="warning"))
        if text is None:
            return None

        if "\0" in text:
            warn(self, Place(path), "this file holds a NUL byte, so it is left out", "Save it as UTF-8 text.")
            return None
        return self._without_secrets(path, text)

    def list(self, folder: str) -> list[str]:
        if self.sources.is_folder(folder):
            return self.sources.list(folder)
        if self.sources.is_file(folder) and self.sources.is_unreadable(folder):
            self.text(folder)  # A bad link: reading through it says what is wrong.
        return []

    def is_folder(self, path: str) -> bool:
        return self.sources.is_folder(path)

    def real(self, path: str) -> str:
        return self.sources.real(path)

    def imported(self, at: Place, written: str) -> str | None:
        folder = at.file.rpartition("/")[0]
        path = None if written.startswith("~") else self.sources.join(folder, written)
        if path is None:
            fix = "Copy it into the repository, or import it from CLAUDE.local.md."
            warn(self, at, f"`@{written}` is outside the repository, so it is not imported", fix)
            return None

        if not self.sources.is_file(path):
            if written.endswith(".md"):  # Anything else may be a person's handle or a package's name.
                warn(self, at, f"there is no file `{written}` to import", "Correct the path, or put it in backticks.")
            return None

        why_not = self._why_private(path)
        if not why_not and is_settings_name(basename(self.real(path))) and self.sources.standing(path) != "tracked":
            why_not = "is a settings file that git does not track"
        if why_not:
            warn(self, at, f"`@{written}` {why_not}, so it is not imported")
            return None
        return path

    def report(self, problem: Diagnostic) -> None:
        self.sources.report(problem)

    def is_shared(self, path: str) -> bool:
        return not self._why_private(path)

    def _is_left_out(self, path: str) -> bool:
        why_not = self._why_private(path)
        if why_not:
            fix = "Only `omni claude` and its kin take such a file, as your own."
            warn(self, Place(path), f"this {why_not}, so it is no part of the plan", fix)
        return bool(why_not)

    def _why_private(self, path: str) -> str:
        real = self.real(path)
        verb = "is" if real == path else "leads to a file that is"
        if is_key_file(real) or ".git" in real.lower().split("/"):
            return f"{verb} hidden from agents"

        standing = self.sources.standing(path)
        if standing != "encrypted" and self.sources.is_unreadable(path):
            return ""  # Reading it gives the reason.
        if standing in ("ignored", "encrypted"):
            return f"{verb} {standing} by git"
        if ".local." in basename(real):
            return f"{verb} personal"
        return ""

    def _without_secrets(self, path: str, text: str) -> str:
        secrets = Secrets()
        scrubbed = secrets.scrub(text)
        if scrubbed != text:
            lines = enumerate(text.split("\n"), 1)
            numbers = [number for number, line in lines if secrets.scrub(line) != line]
            at = Place(path, line=min(numbers, default=1))
            message = "this looks like a secret, so the model gets a placeholder"
            self.report(at.problem("literal-secret", message, "If it is one, remove it and revoke it.", "warning"))
        return scrubbed
