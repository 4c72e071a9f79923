"""Files and images that go to the model with a prompt."""

import base64
import hashlib
from contextlib import suppress
from pathlib import Path

from omni.core.errors import OmniError
from omni.core.images import Attachment, image_type

MAX_BYTES = 5 << 20


def load(path: Path) -> Attachment:
    """Reads a file to attach. Raises if it is too large, or of a kind that no model takes."""
    if not path.is_file():
        raise OmniError("cannot attach this: it is not a file", file=str(path))
    if path.stat().st_size > MAX_BYTES:
        raise OmniError(f"cannot attach this: it is over the limit of {MAX_BYTES >> 20} MiB", file=str(path))
    return of_data(str(path), path.read_bytes()).but(name=path.name)


def of_data(name: str, data: bytes) -> Attachment:
    """Like `load`, for content that is at hand."""
    if len(data) > MAX_BYTES:
        raise OmniError(f"cannot attach this: it is over the limit of {MAX_BYTES >> 20} MiB", file=name)

    media_type = _media_type(data)
    if media_type == "text/plain":
        return of_text(name, _text(data, name))
    return _of_bytes(name, media_type, data)


def of_text(name: str, text: str) -> Attachment:
    return _of_bytes(name, "text/plain", text.encode())


def text_of(attachment: Attachment) -> str:
    return base64.b64decode(attachment.data).decode()


def _of_bytes(name: str, media_type: str, data: bytes) -> Attachment:
    digest = hashlib.sha256(data).hexdigest()
    return Attachment(name=name, media_type=media_type, data=base64.b64encode(data).decode(), sha256=digest)


def _media_type(data: bytes) -> str:
    if data.startswith(b"%PDF-"):
        return "application/pdf"
    return image_type(data) or "text/plain"


def _text(data: bytes, name: str) -> str:
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig").replace("\r\n", "\n")
    raise OmniError("cannot attach this: it is not UTF-8 text or a PNG, JPEG, GIF or WebP image", file=name)
