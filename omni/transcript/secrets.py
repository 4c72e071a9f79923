"""Finds secrets in text: known values, their encodings, and the shapes of common tokens."""

import base64
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

MARK = "[redacted]"
SHORTEST = 8
"""A shorter value would match ordinary words."""

# A pattern is compiled and run only on text that holds its literal, which ordinary text seldom does.
_TOKENS = {
    "sk-": r"sk-(?:(?:ant|proj|svcacct|admin|or)-[\w-]{20,}|[A-Za-z0-9]{32,})",
    **{prefix: prefix + r"[A-Za-z0-9]{30,}" for prefix in ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "npm_", "hf_")},
    "github_pat_": r"github_pat_\w{30,}",
    "glpat-": r"glpat-[\w-]{20,}",
    "AKIA": r"AKIA[A-Z0-9]{16}\b",
    "ASIA": r"ASIA[A-Z0-9]{16}\b",
    "AIza": r"AIza[\w-]{35}",
    "ya29.": r"ya29\.[\w-]{30,}",
    "xox": r"xox[abeprs]-[A-Za-z0-9-]{20,}",
    "k_live_": r"[sr]k_live_[A-Za-z0-9]{20,}",
    "pypi-Ag": r"pypi-Ag[\w-]{50,}",
    "dapi": r"dapi[0-9a-f]{32}",
    ".eyJ": r"eyJ[\w-]{8,500}+\.eyJ[\w-]{8,}+\.[\w-]{8,}",
}
_AFTER_A_LABEL = {
    "://": r"(://[^\s/:@\"'\[]{0,100}+:)(?![$<{%*\[])[^\s/@\"']{8,200}+(?=@)",
    "earer ": r"([Bb]earer )(?=[\w.~+/-]{0,200}\d)[\w.~+/-]{24,}=*",
    "ation: Basic ": r"([Aa]uthorization: Basic )[A-Za-z0-9+/]{12,}=*",
    **{
        label: rf"({label}[\"']? ?[=:] ?[\"']?)[A-Za-z0-9+/]{{40}}"
        for label in ("secret_access_key", "SECRET_ACCESS_KEY")
    },
}
_PRIVATE_KEY = (
    r"(?s)(-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----)(?=.{0,160}?[A-Za-z0-9+/]{60})"
    r"(.{0,16000}?)(?=-----END |-----BEGIN |\Z)"
)
# A long line, or the short last one. Line breaks and a patch's signs stay, so that the patch still applies.
_KEY_LINE = r"(?<!\\)[A-Za-z0-9/](?:[A-Za-z0-9+/]{39,}=*|[A-Za-z0-9+/]*+=*(?=(?:[-+\s\d]|\\[rn]){0,20}\Z))"


class Secrets:
    def __init__(self) -> None:
        self._forms: tuple[str, ...] = ()

    def add(self, value: str, shortest: int = SHORTEST) -> None:
        """Each long line of a value counts too, as a patch or a numbered listing puts text between them."""
        lines = [line.strip() for line in value.splitlines() if len(line) >= 24 and "-----" not in line]
        values = [v for v in {value.strip(), *lines} if len(v) >= shortest and v not in MARK]
        forms = {form for v in values for form in encodings(v) if len(form) >= SHORTEST}
        self._forms = tuple(sorted(forms.union(values, self._forms), key=lambda form: (-len(form), form)))

    def scrub_known(self, text: str) -> str:
        if found := [re.escape(form) for form in self._forms if form in text]:
            text = _blank(text, sorted(match.span() for form in found for match in re.finditer(form, text)))
        return self._scrub_wrapped(text) if self._forms and "\n" in text else text

    def scrub(self, text: str) -> str:
        text = self.scrub_known(text)
        if len(text) < 16:
            return text
        for literal, pattern in _TOKENS.items():
            if literal in text:
                text = re.sub(pattern, _token, text, flags=re.ASCII)
        for literal, pattern in _AFTER_A_LABEL.items():
            if literal in text:
                text = re.sub(pattern, rf"\1{MARK}", text)
        if "PRIVATE KEY" in text:
            text = re.sub(_PRIVATE_KEY, lambda key: key[1] + re.sub(_KEY_LINE, MARK, key[2]), text)
        return text

    def _scrub_wrapped(self, text: str) -> str:
        """`base64` breaks its output into lines, and so a value into pieces."""

        def block(found: re.Match[str]) -> str:
            joined = re.sub(r"\r?\n" + re.escape(found[1]), "", found[2])
            if not any(form in joined for form in self._forms):
                return found[0]
            return "\n".join(found[1] + MARK for _ in found[2].split("\n"))

        lines = r"(?m)^([-+ ]?)((?:[A-Za-z0-9+/]{60,76}+\r?\n\1)++[A-Za-z0-9+/=]*)"
        return re.sub(lines, block, text)


def _token(found: re.Match[str]) -> str:
    """A token may follow an escape such as `\\n`, `%3D` or a colour's, but not the letters of a longer word."""
    before = found.string[max(found.start() - 3, 0) : found.start()]
    return MARK if re.search(r"(?:^|[^A-Za-z0-9]|\\[nrt]|%[0-9A-F]{2}|[0-9\[]m)\Z", before) else found[0]


def encodings(value: str) -> Iterator[str]:
    """As it is, escaped for JSON or a URL, and in base64 at any offset."""
    raw = value.encode(errors="replace")
    yield from (value, in_json := json.dumps(value)[1:-1], in_json.replace("/", "\\/"))
    for escaped in (quote(raw), quote(raw, safe=""), quote_plus(raw)):
        yield from (escaped, re.sub("%..", lambda code: code[0].lower(), escaped))
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw).decode()
        for offset, skip in enumerate((0, 2, 3)):
            # Only the characters that depend on none of the bytes around the value.
            yield encode(bytes(offset) + raw).decode()[skip : (offset + len(raw)) * 4 // 3]


def _blank(text: str, spans: list[tuple[int, int]]) -> str:
    """Values that overlap become one mark, so that no end of either is left."""
    pieces, done = [], 0
    for start, end in spans:
        if start >= done:
            pieces += [text[done:start], MARK]
        done = max(done, end)
    return "".join(pieces) + text[done:]
