"""Images for the model, from a person or from a tool."""

import base64
import hashlib
import re
import struct

from omni.core.errors import OmniError
from omni.core.model import Frozen

MAX_ENCODED_BYTES = 5 << 20
MAX_PIXELS_A_SIDE = 8000
MARK = re.compile(r"\[image/\w+, sha256:[0-9a-f]{16}\]")
_MAGIC = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}
_JPEG_FRAME_HEADERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class Attachment(Frozen):
    name: str
    media_type: str
    data: str = ""
    """Base64. Transcripts keep only `sha256`."""
    sha256: str = ""


class Image(Frozen):
    """One that every vendor takes."""

    media_type: str
    data: str
    """Base64."""
    mark: str
    """What stands for it in the result's text, and so in the transcript."""

    @classmethod
    def of(cls, content: bytes) -> "Image":
        """Raises for one that a vendor would refuse, since it would then refuse every later request too."""
        media_type = image_type(content)
        if not media_type:
            raise OmniError("it is not a PNG, JPEG, GIF or WebP image")
        data = base64.b64encode(content).decode()
        if len(data) > MAX_ENCODED_BYTES:
            raise OmniError(f"it is over the limit of {MAX_ENCODED_BYTES >> 20} MiB in base64")
        try:
            longest_side = max(_size(content, media_type))
        except (struct.error, IndexError):
            raise OmniError("it is damaged") from None
        if longest_side > MAX_PIXELS_A_SIDE:
            raise OmniError(f"it is over the limit of {MAX_PIXELS_A_SIDE} pixels a side")

        mark = f"[{media_type}, sha256:{hashlib.sha256(content).hexdigest()[:16]}]"
        return cls(media_type=media_type, data=data, mark=mark)


def image_type(content: bytes) -> str:
    """Told from the content, since vendors refuse an image whose declared type is wrong. Empty for anything else."""
    for media_type, magic in _MAGIC.items():
        if re.match(magic, content, re.S):
            return media_type
    return ""


def _size(content: bytes, media_type: str) -> tuple[int, ...]:
    if media_type == "image/png":
        return struct.unpack_from(">II", content, 16)
    if media_type == "image/gif":
        return struct.unpack_from("<HH", content, 6)
    if media_type == "image/webp":
        return _webp_size(content)

    segment = 2
    while content[segment + 1] not in _JPEG_FRAME_HEADERS:
        (length,) = struct.unpack_from(">H", content, segment + 2)
        segment += 2 + length
    return struct.unpack_from(">HH", content, segment + 5)


def _webp_size(content: bytes) -> tuple[int, int]:
    """Each of the three sorts of WebP keeps it in a place of its own."""
    sort = content[12:16]
    if sort == b"VP8X":
        width = int.from_bytes(content[24:27], "little") + 1
        height = int.from_bytes(content[27:30], "little") + 1
        return width, height
    if sort == b"VP8L":
        (bits,) = struct.unpack_from("<I", content, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", content, 26)
    return width & 0x3FFF, height & 0x3FFF
