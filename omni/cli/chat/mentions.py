"""`@file` in a message: the file goes to the model with it."""

import os
import re
from functools import cached_property
from pathlib import Path

from omni.core.errors import OmniError
from omni.core.images import Attachment
from omni.core.policy import Action
from omni.core.tools import ToolCall
from omni.sandbox.secret_files import is_credential_file
from omni.session.session import Session
from omni.tools import attachments

MAX_COMPLETIONS = 30
MAX_TEXT_BYTES = 256 << 10
"""A longer text would fill much of a model's window, and the agent can read the parts that it needs."""
_MENTION = re.compile(r'(?<![^\s(])@(?:"(?P<quoted>[^"\n]+)"|(?P<plain>\S+))')
_PUNCTUATION = ".,;:!?)'\""


class Mentions:
    """Finds the workspace's files that a message names. Any other `@word`, such as a decorator, stays plain text."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._root = session.context.checkout.root.resolve()

    def files_in(self, message: str) -> list[Path]:
        """A path is taken from the folder that omni was started in, or else from the repository's root."""
        found = []
        for mention in _MENTION.finditer(message):
            written = mention["quoted"] or mention["plain"]
            names = (written, written.rstrip(_PUNCTUATION))
            folders = (os.getcwd(), self._root)
            candidates = [os.path.join(folder, name) for name in names for folder in folders]
            files = [Path(path).resolve() for path in candidates if os.path.isfile(path)]
            found += [file for file in files if file.is_relative_to(self._root)][:1]
        return list(dict.fromkeys(found))

    async def attachment(self, file: Path, data: bytes | None = None) -> Attachment:
        """Text is often pasted, so a mention gives the model nothing that it would be refused by reading the file.

        `data` stands in for its content: an editor's selection, or its unsaved text.
        """
        session = self._session
        name = file.relative_to(self._root).as_posix()
        if session.context.plan.os_env:
            is_hidden = not session.process.sandbox.shows(file)
        else:
            is_hidden = is_credential_file(file) or ".git" in Path(name).parts
        if is_hidden:
            raise OmniError(f"{name} is hidden from the agent")

        reading = session.journal.engine.resolve(ToolCall.of("read", {"path": str(file)}))
        refusal = await session.judge.denial(Action(phase="tool_call", tool=reading))
        if refusal:
            raise OmniError(f"{name}: {refusal}")

        if data is None:
            attachment = attachments.load(file).but(name=name)
        else:
            attachment = attachments.of_data(name, data)
        if not attachment.media_type.startswith("text/"):
            return attachment
        size = file.stat().st_size if data is None else len(data)
        if size > MAX_TEXT_BYTES:
            raise OmniError(f"{name} is over {MAX_TEXT_BYTES >> 10} KiB")

        clearance = await session.judge.screen(
            Action(phase="tool_result", tool=reading, result=attachments.text_of(attachment))
        )
        if clearance.refusal:
            raise OmniError(f"{name}: {clearance.refusal}")
        return attachments.of_text(name, clearance.action.result)

    def completions(self, typed: str) -> list[str]:
        """Files with this in their path. Those whose own name starts with it come first, and then the shorter."""
        typed = typed.lower()
        matches = [name for name in self._known_files if typed in name.lower()]

        def rank(name: str) -> tuple[bool, int]:
            """Files whose own name starts with what was typed come first, and then short paths."""
            _, _, file_name = name.lower().rpartition("/")
            return not file_name.startswith(typed), len(name)

        matches.sort(key=rank)
        return [f'"{name}"' if " " in name else name for name in matches[:MAX_COMPLETIONS]]

    def forget_files(self) -> None:
        """After a turn, which may have made some."""
        vars(self).pop("_known_files", None)

    @cached_property
    def _known_files(self) -> list[str]:
        listed = self._session.context.checkout.git("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        names = [name for name in listed.split("\0") if name.isprintable() and not name.startswith("sessions/")]
        return list(dict.fromkeys(filter(None, names)))
