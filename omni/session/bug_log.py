"""The file in which omni explains a failure that it did not expect: tracebacks, and the harness's stderr."""

import os
import platform
import re
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

from omni import __version__
from omni.core.bugs import WorkerBug
from omni.core.errors import DEBUG_VARIABLE, OmniError
from omni.core.folders import cache_folder
from omni.core.text import printable
from omni.git import Checkout
from omni.transcript.secrets import Secrets

LOGS_KEPT = 20
MAX_ENTRIES = 10
"""In one log. Later failures are mostly the first one again."""
MAX_SECTION = 32_000
"""The most that is kept of a traceback or of the harness's stderr, in characters."""
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)


class BugLog:
    """One log, of a session or of a command. No file is made until there is something to write.

    With `--debug`, all that could go into the log is also printed as it happens.
    """

    def __init__(self, secrets: Secrets) -> None:
        self.path: Path | None = None
        self.entries = 0
        self._secrets = secrets
        self._debug = bool(os.environ.get(DEBUG_VARIABLE))
        self._stderr_lines = b""
        self._stderr_unfinished = b""
        self._stderr_line_is_too_long = False

    def hear_stderr(self, chunk: bytes) -> None:
        """Keep the end of the harness's stderr. It is cut only between lines: half of a secret is not recognised."""
        if self._stderr_line_is_too_long:
            _, end_of_line, chunk = chunk.partition(b"\n")
            self._stderr_line_is_too_long = not end_of_line

        lines, end_of_line, self._stderr_unfinished = (self._stderr_unfinished + chunk).rpartition(b"\n")
        if len(self._stderr_unfinished) > MAX_SECTION:
            self._stderr_unfinished = b""
            self._stderr_line_is_too_long = True

        self._stderr_lines += lines + end_of_line
        if len(self._stderr_lines) > MAX_SECTION:
            self._stderr_lines = self._stderr_lines[-MAX_SECTION:].partition(b"\n")[2]
        if lines:
            self.debug(lines.decode(errors="replace"))

    def debug(self, text: str) -> None:
        """Print something only with `--debug`."""
        if self._debug:
            with suppress(OSError):
                print(self._clean(text), file=sys.stderr, flush=True)

    def write_bug(self, error: BaseException) -> str:
        """Log an exception, and return what to tell the user.

        That goes into the transcript, so it leaves out the exception's message, which may quote withheld data.
        """
        if isinstance(error, WorkerBug):
            trace = str(error)
            kind = "in its sandboxed worker"
        else:
            trace = "".join(traceback.format_exception(error))
            kind = type(error).__name__
        self.debug(trace)
        where = self._append(trace)
        if isinstance(error, OSError) and error.strerror:
            return f"omni could not go on: {error.strerror}. {where}"

        return f"omni failed, because of a bug of its own ({kind}). {where}"

    def write_harness_failure(self, message: str) -> str:
        """Log what a failed harness printed, if anything, and return the message with the log's name."""
        if not self._stderr().strip():
            return message
        return f"{message.rstrip('.')}. {self._append(message)}"

    def _append(self, what_happened: str) -> str:
        """Returns a sentence that says where it can be read."""
        self.entries += 1
        if self.entries <= MAX_ENTRIES:
            try:
                self._write(self._entry(what_happened))
            except OSError as error:
                return f"No log could be written ({error.strerror}). --debug prints the details."
        if self.path:
            return f"The details are in {self.path}"
        return "--debug prints the details."

    def _entry(self, what_happened: str) -> str:
        now = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
        heading = f"=== {now}, omni {__version__}, Python {platform.python_version()}, {sys.platform}"
        sections = [heading, _without_middle(self._clean(what_happened))]

        stderr = self._stderr()
        if stderr.strip():
            sections += ["--- The end of the harness's stderr", _without_middle(self._clean(stderr))]
        return "\n".join(sections) + "\n\n"

    def _write(self, entry: str) -> None:
        path = self.path
        if not path:
            folder = _log_folder()
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _prune(folder)
            now = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
            path = folder / f"{now}-{os.urandom(3).hex()}.log"

        path.touch(mode=0o600)
        with path.open("a", encoding="utf-8") as file:
            file.write(entry)
        self.path = path

    def _stderr(self) -> str:
        return (self._stderr_lines + self._stderr_unfinished).decode(errors="replace")

    def _clean(self, text: str) -> str:
        """Without the session's secrets, those in omni's own environment, and anything shaped like a token."""
        in_environment = Secrets()
        for name, value in os.environ.items():
            if _SECRET_NAME.search(name):
                in_environment.add(value)
        return printable(in_environment.scrub(self._secrets.scrub_known(text))).rstrip()


def _log_folder() -> Path:
    """In the repository that omni was started in. The session's may be a scratch copy, which is about to go."""
    with suppress(OmniError, OSError):
        checkout = Checkout.find(Path.cwd())
        if checkout:
            return checkout.state / "logs"
    return cache_folder() / "logs"


def _prune(folder: Path) -> None:
    """Make room for one more log. Their names sort by time."""
    newest_first = sorted(folder.glob("*.log"), reverse=True)
    for old in newest_first[LOGS_KEPT - 1 :]:
        old.unlink(missing_ok=True)


def _without_middle(text: str) -> str:
    if len(text) <= MAX_SECTION:
        return text
    half = MAX_SECTION // 2
    return f"{text[:half]}\n[…]\n{text[-half:]}"
