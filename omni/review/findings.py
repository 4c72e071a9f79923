"""A review's result, and how it is made from models' answers: read, checked against the diff, merged and ranked."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from omni.core.errors import OmniError
from omni.core.model import Frozen, digest
from omni.core.text import one_line, printable
from omni.review.change import File

Severity = Literal["blocking", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
NEAR_LINES = 3


class Finding(Frozen):
    path: str
    line: int
    severity: Severity
    title: str
    body: str
    vendors: tuple[str, ...]
    in_diff: bool
    key: Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
    """Of the file and the line's text, so that it outlasts a move of the code and a model's other words."""


class Review(Frozen):
    format_version: Literal[1] = 1
    status: Literal["done", "failed", "denied"]
    """`denied`: the cost cap or a policy stopped a part of it."""
    base: str = ""
    head: str
    authors: dict[str, str] = {}
    reviewers: dict[str, str] = {}
    findings: tuple[Finding, ...] = ()
    skipped: dict[str, str] = {}
    problems: tuple[str, ...] = ()
    cost_usd: float | None = 0
    scripted: bool = False


class _Claim(BaseModel):
    path: str
    line: Annotated[int, Field(ge=0, lt=10**9)] | None = None
    severity: Annotated[Severity, BeforeValidator(lambda word: str(word).lower())]
    title: str
    body: str | None = None


class _Answer(BaseModel):
    findings: list[_Claim]


def load(path: Path) -> Review:
    try:
        return Review.model_validate_json(path.read_bytes().decode("utf-8-sig"))
    except (ValueError, OSError) as error:
        why = error.strerror if isinstance(error, OSError) else "this is not a saved review"
        raise OmniError(str(why), fix="`omni review --out` makes one.", file=str(path)) from None


def read_answer(text: str, vendor: str, files: Sequence[File]) -> list[Finding]:
    """An answer that is not the JSON that was asked for is a failure, never an empty list."""
    start, *others = [found.start() for found in re.finditer(r'\{\s*"findings"', text)] or [max(text.find("{"), 0)]
    if others:
        raise OmniError("its answer is not a list of findings (it has more than one)")
    try:
        answer = _Answer.model_validate(json.JSONDecoder().raw_decode(text, start)[0])
    except (ValueError, RecursionError) as error:
        why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else "it is not JSON"
        raise OmniError(f"its answer is not a list of findings ({why})") from None
    by_path = {f"{prefix}{file.path}": file for prefix in ("./", "b/", "") for file in files}
    return [_checked(claim, vendor, by_path.get(claim.path)) for claim in answer.findings]


def merged(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """The gravest first, and among those the ones that more vendors agree on."""
    kept: list[Finding] = []
    for new in sorted(findings, key=_rank):
        if (index := next((index for index, old in enumerate(kept) if _same(old, new)), None)) is None:
            kept.append(new)
            continue
        old, body = kept[index], kept[index].body
        if (new.title, new.body) != (old.title, old.body):
            body += f"\n\n{new.vendors[0]}: {new.title}\n{new.body}"
        kept[index] = old.but(vendors=tuple(dict.fromkeys(old.vendors + new.vendors)), body=body.strip())
    return tuple(sorted(kept, key=_rank))


def _checked(claim: _Claim, vendor: str, file: File | None) -> Finding:
    path, line, body = file.path if file else one_line(claim.path, 200), claim.line or 0, claim.body or ""
    code = file.commentable().get(line) if file else None
    return Finding(
        path=path,
        line=line,
        severity=claim.severity,
        title=one_line(claim.title, 200),
        body=printable(body[:3000].strip()) + "…" * (len(body) > 3000),
        vendors=(vendor,),
        in_diff=code is not None,
        key=digest([path, code and code.strip()])[-12:],
    )


def _same(one: Finding, other: Finding) -> bool:
    if one.path != other.path or abs(one.line - other.line) > NEAR_LINES:
        return False
    ours, theirs = (set(re.findall(r"\w+", finding.title.lower())) for finding in (one, other))
    alike = len(ours & theirs) * 2 >= len(ours | theirs)
    if other.vendors[0] in one.vendors:
        return alike and one.line == other.line
    return alike or 0 < one.line == other.line


def _rank(finding: Finding) -> tuple[int, int, bool, str, int]:
    return SEVERITIES.index(finding.severity), -len(finding.vendors), not finding.in_diff, finding.path, finding.line
