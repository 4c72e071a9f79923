"""An editor's prompt, as the text and attachments that a session takes."""

import base64
import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from acp import schema

from omni.cli.chat.mentions import Mentions
from omni.core.errors import OmniError
from omni.core.images import Attachment
from omni.core.text import one_line
from omni.tools import attachments

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)


def is_exit(blocks: Sequence[Block]) -> bool:
    words = [block.text.strip() for block in blocks if isinstance(block, schema.TextContentBlock)]
    return words == ["/exit"]


async def read_prompt(blocks: Sequence[Block], mentions: Mentions, root: Path) -> tuple[str, list[Attachment]]:
    """A file of the workspace goes along as `@file` does in a chat: only as far as the agent could read it."""
    words = []
    attached = []
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            words.append(block.text)
            continue

        uri, data = _uri_and_data(block)
        file = _workspace_file(uri, root.resolve())
        words.append(unquote(uri))
        if file:
            attached.append(await mentions.attachment(file, data))
        elif data is not None:
            name = PurePosixPath(unquote(uri)).name or f"attachment-{len(attached) + 1}"
            attached.append(attachments.of_data(one_line(name), data))

    text = " ".join(filter(None, words)).strip()
    if not text and not attached:
        raise OmniError("the prompt is empty")
    return text, attached


def _uri_and_data(block: Block) -> tuple[str, bytes | None]:
    """A link has no data, and a pasted image may have no URI."""
    if isinstance(block, schema.ResourceContentBlock):
        return block.uri, None
    if isinstance(block, schema.ImageContentBlock):
        has_file = block.uri is not None and block.uri.startswith("file:")
        uri = str(block.uri) if has_file else ""
        return uri, _decode(block.data)
    if not isinstance(block, schema.EmbeddedResourceContentBlock):
        raise OmniError("omni takes no audio", fix="Send text or an image.")

    resource = block.resource
    if isinstance(resource, schema.TextResourceContents):
        return resource.uri, resource.text.encode(errors="replace")
    return resource.uri, _decode(resource.blob)


def _decode(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise OmniError("the editor sent an attachment that is not valid base64") from None


def _workspace_file(uri: str, root: Path) -> Path | None:
    if not uri.startswith("file:///"):
        return None
    path = unquote(urlsplit(uri).path)
    if not os.path.isfile(path):
        return None
    file = Path(path).resolve()
    return file if file.is_relative_to(root) else None
