"""`omni plan` on a pull request: who has lifted the gate, the sticky comment and the commit status."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from omni.core.errors import GATED, OmniError
from omni.core.text import code
from omni.plan.fetch import fetch_pins
from omni.plan.report import Report
from omni.plan.report_markdown import markdown_report
from omni.review.change import merge_base
from omni.review.github import PullRequest
from omni.spec.tree import RefTree


def fetch_sides(pull: PullRequest) -> tuple[str, str]:
    """The merge base and the head, with the policy sets that each pins."""
    checkout = pull.checkout
    commits = merge_base(checkout, pull.fetch(), pull.head), pull.head
    fetch_pins(checkout, *(RefTree(checkout.root, commit) for commit in commits))
    return commits


def approver(pull: PullRequest, digest: str) -> str:
    """Who has commented `/omni approve DIGEST`, and may: one who can write, and if it is the author, an admin."""
    for comment in pull.each(f"issues/{pull.number}/comments"):
        user, words = comment["user"] or {}, (comment["body"] or "").split()
        # Anyone with write access can edit a comment, and it keeps its first author's name.
        unedited = comment["created_at"] == comment["updated_at"]
        if words[:3] == ["/omni", "approve", digest] and user.get("type") == "User" and unedited:
            role = pull.call("GET", f"collaborators/{quote(user['login'], safe='')}/permission", expected=404)
            if role.get("permission") in (("admin",) if user["login"] == pull.author else ("admin", "write")):
                return str(user["login"])
    return ""


def post_plan(pull: PullRequest, report: Report, stopped: bool, by: str) -> None:
    """A pull request that touches no agent, policy or session gets no comment."""
    text = markdown_report(report)
    if by:
        text += f"\nApproved by {code(by)}.\n"
    elif stopped:
        text += f"\nTo accept this plan, a maintainer posts:\n\n```\n/omni approve {report.comparison.digest}\n```\n"
    pull.keep_comment("omni-plan", text, create=bool(report.comparison.shown or report.added or report.damaged))


@contextmanager
def commit_status(pull: PullRequest) -> Iterator[None]:
    """Its name has the base branch, so a pull request of the same commit to another branch cannot turn it green."""
    # A merge queue waits for it on a commit of its own.
    commit = os.environ["GITHUB_SHA"] if os.environ.get("GITHUB_EVENT_NAME") == "merge_group" else pull.head

    def mark(state: str, description: str) -> None:
        status = {"state": state, "context": f"omni/plan ({pull.branch})", "description": description}
        pull.call("POST", f"statuses/{commit}", status)

    mark("pending", "Planning")
    try:
        yield
    except OmniError as error:
        if error.exit_code == GATED:
            mark("failure", "A maintainer must approve this plan")
        else:
            mark("error", "There is no plan")
            text = f"<!-- omni-plan failed -->\n## omni plan failed\n\n{code(str(error), 1000)}"
            pull.keep_comment("omni-plan", text)
        raise
    mark("success", "The plan passes the gate")
