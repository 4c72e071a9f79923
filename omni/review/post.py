"""Leaves a review on a pull request: each finding once, and one summary."""

from collections import Counter
from collections.abc import Iterator, Sequence

from omni.core.errors import OmniError
from omni.review.findings import Finding, Review
from omni.review.github import PullRequest
from omni.review.report import comment, finding_markdown, summary_markdown

MAX_INLINE = 50
MAX_NEW = 500
MARKER = "omni-found"


def post(pull: PullRequest, review: Review) -> None:
    """The summary goes first: it has every finding, and GitHub has more reasons to refuse a review."""
    if review.head != pull.head:
        raise OmniError(f"this review is of another commit than #{pull.number}'s {pull.head[:8]}", fix="Review again.")
    pull.keep_comment("omni-review", summary_markdown(review))
    if new := list(_unposted(pull, review.findings))[:MAX_NEW]:
        inline = [finding for finding in new if finding.in_diff][:MAX_INLINE]
        # GitHub's diff can differ from git's, and it does not say which line it refused.
        if not (inline and _submit(pull, inline, [finding for finding in new if finding not in inline])):
            _submit(pull, [], new)


def _unposted(pull: PullRequest, findings: Sequence[Finding]) -> Iterator[Finding]:
    """Keys are counted, since two lines of a file can have the same text."""
    posts = (post for kind in ("reviews", "comments") for post in pull.mine(f"pulls/{pull.number}/{kind}", MARKER))
    posted = Counter(key for post in posts for key in post["body"].partition("\n")[0].split())
    for finding in findings:
        posted[finding.key] -= 1
        if posted[finding.key] < 0:
            yield finding


def _submit(pull: PullRequest, inline: Sequence[Finding], others: Sequence[Finding]) -> bool:
    comments = [
        {"path": one.path, "line": one.line, "side": "RIGHT", "body": f"{_marker([one])}\n{finding_markdown(one)}"}
        for one in inline
    ]
    body = comment(f"{_marker(others)}\nNew findings of omni review.", others)
    review = {"commit_id": pull.head, "event": "COMMENT", "body": body, "comments": comments}
    return "id" in pull.call("POST", f"pulls/{pull.number}/reviews", review, expected=422 if inline else 0)


def _marker(findings: Sequence[Finding]) -> str:
    return f"<!-- {MARKER} {' '.join(finding.key for finding in findings)} -->"
