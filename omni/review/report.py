"""A review as text and as comments. In a comment, what a model or the change wrote appears only as code."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from omni.core.text import code, count, dollars, printable, ticks
from omni.plan.report_markdown import MAX_BYTES
from omni.review.findings import Finding, Review


def headline(review: Review) -> str:
    tally = ", ".join(f"{number} {name}" for name, number in Counter(f.severity for f in review.findings).items())
    found = f"{count(len(review.findings), 'finding')} ({tally})" if tally else ""
    if review.status != "done":
        return "The review is incomplete" + f", with {found} so far" * bool(found)
    return found or ("No findings" if review.reviewers else "Nothing to review")


def facts(review: Review) -> Iterator[str]:
    yield from review.problems
    if review.reviewers:
        written = ", ".join(f"{vendor} ({evidence})" for vendor, evidence in review.authors.items())
        yield f"Written by {written}." if written else "Nothing says that a model wrote this."
        models = ", ".join(review.reviewers.values()) + " (scripted)" * review.scripted
        yield f"Reviewers: {models}, for {dollars(review.cost_usd)}."
    reasons = defaultdict(list)
    for path, reason in review.skipped.items():
        reasons[reason].append(path)
    yield from (f"Left out, {reason}: {', '.join(paths)}" for reason, paths in reasons.items())


def as_text(review: Review) -> Iterator[tuple[str, str]]:
    """Lines with their styles."""
    for finding in review.findings:
        style = {"blocking": "bold red", "warning": "bold yellow", "note": "bold"}[finding.severity]
        yield log_safe(f"{finding.severity}: {_place(finding)}: {finding.title} [{', '.join(finding.vendors)}]"), style
        yield from ((log_safe(f"  | {line}"), "") for line in finding.body.splitlines())
        yield "", ""
    yield from ((log_safe(fact), "dim") for fact in facts(review))
    yield f"{headline(review)}.", "bold"


def log_safe(line: str) -> str:
    """GitHub Actions obeys `::` at the start of a line of a log, and `##[` anywhere."""
    return re.sub(r"^\s*::|##(?=\[)", lambda found: " ".join(found[0]), printable(line).replace("\n", " "))


def finding_markdown(finding: Finding) -> str:
    title = f"**{finding.severity}** at {code(_place(finding), 300)}, from {code(', '.join(finding.vendors))}"
    return _no_mentions(f"{title}\n\n{_block(f'{finding.title}\n\n{finding.body}')}")


def summary_markdown(review: Review) -> str:
    lead = f"<!-- omni-review summary -->\n## omni review: {headline(review)}\n\nOf commit {code(review.head)}."
    return comment(_no_mentions(f"{lead}\n\n{_block('\n'.join(facts(review)))}"), review.findings)


def comment(lead: str, findings: Sequence[Finding]) -> str:
    """As many of the findings as GitHub has room for."""
    text = lead
    for index, finding in enumerate(findings):
        longer = f"{text}\n\n{finding_markdown(finding)}"
        if len(longer.encode()) > MAX_BYTES:
            return f"{text}\n\nThere is no room here for {count(len(findings) - index, 'more finding')}."
        text = longer
    return text


def _place(finding: Finding) -> str:
    return finding.path + f":{finding.line}" * bool(finding.line) + " (outside the diff)" * (not finding.in_diff)


def _block(text: str) -> str:
    text = printable(text[:10_000].strip()) + "\n… `omni review` prints the rest." * (len(text) > 10_000)
    wrapped = "\n".join(textwrap.fill(line, 100, break_on_hyphens=False) for line in text.split("\n"))
    return f"{ticks(text, 3)}text\n{wrapped}\n{ticks(text, 3)}" if text else ""


def _no_mentions(text: str) -> str:
    """Other bots read a comment's source, where a fence does not hide a mention."""
    return text.replace("@", "@\N{WORD JOINER}")
