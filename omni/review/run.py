"""From two refs to a review."""

import asyncio

from omni.plan.diff.sides import sides
from omni.review.authors import authors
from omni.review.change import changed_files, merge_base
from omni.review.findings import Review
from omni.review.panel import Request, hear, pick


def review_change(ask: Request, base: str | None, head: str | None, contract: str = "") -> Review:
    checkout = ask.checkout
    before, after = sides(checkout, base or checkout.default_branch(), head or "HEAD")
    tip = str(after.commit)
    start = merge_base(checkout, str(before.commit), tip)
    if not head and checkout.git("status", "--porcelain", "--", ":!sessions"):
        ask.tell("warning: changes that are not committed are not reviewed.")
    if start == tip:
        ask.tell(f"{after.name} has no commit that {before.name} lacks. To look further back, give --base.")
    files = changed_files(checkout, start, tip, ask.exclude)
    review = Review(status="done", base=start, head=tip, skipped={f.path: f.skipped for f in files if f.skipped})
    if all(file.skipped for file in files):
        return review
    wrote = dict.fromkeys(ask.authors, "--author-vendor") or authors(checkout, start, tip, {f.path for f in files})
    plans = pick(before.project.resolve("reviewer"), wrote, ask)
    reviewers = {vendor: plan.model for vendor, plan in plans.items()}
    review = review.but(authors=wrote, reviewers=reviewers, scripted=bool(ask.script))
    contract = contract or checkout.git("log", "--no-show-signature", "--reverse", "--format=%B", f"{start}..{tip}")
    return asyncio.run(hear(plans, review, files, contract, ask))
