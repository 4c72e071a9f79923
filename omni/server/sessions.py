"""Submitting, reading and driving sessions."""

import asyncio
import os
import tempfile
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Query, Request
from fastapi.responses import FileResponse, StreamingResponse
from sqlalchemy import func, or_, select
from starlette.background import BackgroundTask

from omni.core.api import Access, Count, Decided, Entry, GitId, Instruction, SessionInfo, Submission
from omni.core.errors import OmniError
from omni.core.frontend import Answer
from omni.core.model import Json
from omni.harnesses import registry
from omni.server import rules
from omni.server.auth import Editor, Guest, Owner, Plane, Reader, SignedIn, access_of, describe
from omni.server.control import Control
from omni.server.db import GrantRow, SessionRow
from omni.server.repos import Repo
from omni.transcript.ids import new_id
from omni.transcript.reader import parse

router = APIRouter(prefix="/v1", tags=["sessions"])
MAX_QUEUED = 1000
PageSize = Annotated[int, Query(ge=1, le=500)]
BUNDLE: Json = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
EVENTS: Json = {"content": {"text/event-stream": {}}}


async def receive_bundle(request: Request, repo: Repo, session: SessionRow | None = None) -> None:
    attempt = session and session.runner_key
    with tempfile.NamedTemporaryFile(dir=repo.path) as file:
        async for chunk in request.stream():
            file.write(chunk)
        file.flush()
        if session and session.runner_key != attempt:
            raise HTTPException(401, "another runner took over during the upload")
        try:
            await asyncio.to_thread(repo.receive, file.name, session.id if session else "")
        except OmniError:
            raise OmniError("this is not a git bundle on commits that the server has") from None


async def send_bundle(repo: Repo, session: str, have: str = "") -> FileResponse:
    path = f"{repo.path}/{os.urandom(8).hex()}.bundle"
    await asyncio.to_thread(repo.bundle, session, have, path)
    return FileResponse(path, media_type="application/octet-stream", background=BackgroundTask(os.unlink, path))


@router.get("/commits")
async def known_commits(control: Plane, user: SignedIn) -> list[str]:
    """A bundle may leave out whatever these reach."""
    return await asyncio.to_thread(control.repo(user.name).known)


@router.post("/commits", status_code=204, openapi_extra={"requestBody": BUNDLE})
async def send_commits(request: Request, control: Plane, user: SignedIn) -> None:
    await receive_bundle(request, control.repo(user.name))


def _prepare(control: Control, repo: Repo, id: str, submission: Submission) -> tuple[Json, Json]:
    start = repo.snapshot(submission)
    plan = rules.resolve(repo.path, start, submission)
    control.rules.admit(plan)
    repo.begin(id, start)
    about = submission.model_dump(include={"commit", "workspace", "chat", "is_home"})
    about |= {"agent": plan.name, "harness": plan.harness, "model": plan.model, "scripted": bool(submission.script)}
    about |= {"source": submission.agent, "terminal": registry.get(plan.harness, plan.acp).capabilities.terminal}
    return about, {"plan": plan.content(), "submission": submission.but(instruction=None).model_dump(mode="json")}


@router.post("/sessions", status_code=201)
async def submit(submission: Submission, control: Plane, user: SignedIn) -> SessionInfo:
    queued = select(func.count()).where(SessionRow.owner == user.name, SessionRow.state == "queued")
    if control.db.scalars(queued).one() >= MAX_QUEUED:
        raise HTTPException(429, f"you have {MAX_QUEUED} sessions in the queue")
    id = new_id()
    about, job = await asyncio.to_thread(_prepare, control, control.repo(user.name), id, submission)
    with control.transaction():
        control.db.add(session := SessionRow(id=id, owner=user.name, about=about, job=job | {"submitted_at": 0}))
        control.db.flush()
        if submission.instruction:
            control.instruct(session, submission.instruction, user.name)
    return describe(control, session, Access.OWNER)


@router.put("/sessions/{id}/submission")
async def submit_again(submission: Submission, seat: Owner) -> SessionInfo:
    """Go on with a stopped session under today's files. Its harness, model, params and added policies carry over."""
    control, session = seat.control, seat.session
    if session.state != "stopped":
        raise HTTPException(409, "this session is running")
    old = Submission(**session.job["submission"])
    submission = submission.but(
        harness=submission.harness or old.harness,
        model=submission.model or ("" if submission.harness else old.model),
        params=old.params | submission.params,
        policies=tuple(dict.fromkeys(old.policies + submission.policies)),
        policy_texts=tuple(dict.fromkeys(old.policy_texts + submission.policy_texts)),
    )
    about, job = await asyncio.to_thread(_prepare, control, control.repo(seat.name), session.id, submission)
    with control.transaction():
        session.about, session.job, session.saved_at = about, job | {"submitted_at": session.length}, session.length
        session.link_key = session.link_key if session.about["workspace"] == old.workspace else None
        if submission.instruction:
            control.instruct(session, submission.instruction, seat.name)
    return seat.info()


@router.get("/sessions")
async def list_sessions(
    control: Plane, user: SignedIn, prefix: str = "", before: str = "~", limit: PageSize = 100
) -> list[SessionInfo]:
    """Yours and those shared with you, newest first. For the next page, give the last id as `before`."""
    shared = select(GrantRow.session).where(GrantRow.user == user.name)
    found = select(SessionRow).where(or_(SessionRow.owner == user.name, SessionRow.id.in_(shared)))
    found = found.where(SessionRow.id < before, SessionRow.id.startswith(prefix.upper(), autoescape=True))
    rows = control.db.scalars(found.order_by(SessionRow.id.desc()).limit(limit)).all()
    return [describe(control, row, access_of(control, row, user)) for row in rows]


@router.get("/sessions/{id}")
async def read_session(seat: Guest) -> SessionInfo:
    return seat.info()


@router.delete("/sessions/{id}", status_code=204)
async def delete_session(id: str, seat: Owner) -> None:
    """Its runner is locked out and ended."""
    with seat.control.revoking():
        seat.control.db.delete(seat.session)
    await asyncio.to_thread(seat.control.repo(seat.name).forget, id)


@router.get("/sessions/{id}/stream", response_class=StreamingResponse, responses={200: EVENTS})
async def stream(
    seat: Guest, after: Count = 0, follow: bool = False, last_event_id: Annotated[Count, Header()] = 0
) -> StreamingResponse:
    """A snapshot, each `Entry` past `after` or `Last-Event-ID`, and, unless `follow` is set, `[DONE]` once it stops."""
    after = max(after, last_event_id)
    # A change of level ends it too, so that the client comes back to a snapshot with the new one.
    frames = seat.control.streams.follow(
        seat.session, seat.info(), seat.name, after, follow, lambda: seat.access_now() == seat.access
    )
    return StreamingResponse(frames, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


@router.get("/sessions/{id}/transcripts")
async def read_transcripts(seat: Guest) -> dict[str, list[str]]:
    """The lines of the session's transcript and of its sub-agents', by id."""
    return seat.control.streams.transcripts(seat.session.id)


@router.get("/sessions/{id}/files")
async def changed_files(seat: Guest) -> dict[str, str]:
    """The diff of each file that the session changed."""
    lines = seat.control.streams.transcripts(seat.session.id).get(seat.session.id)
    events = list(parse(map(str.encode, lines), seat.session.id)) if lines else []
    return await asyncio.to_thread(seat.control.repo(seat.session.owner).changes, events)


@router.get("/sessions/{id}/bundle", response_class=FileResponse, responses={200: BUNDLE})
async def read_bundle(seat: Reader, have: GitId = "") -> FileResponse:
    """The workspace with its history, less what the commit `have` reaches."""
    return await send_bundle(seat.control.repo(seat.session.owner), seat.session.id, have)


@router.post("/sessions/{id}/instructions")
async def instruct(instruction: Instruction, seat: Editor) -> Entry:
    """It runs after those before it. A stopped session gets a new runner."""
    if instruction.text is None and not (seat.access == Access.OWNER and seat.session.about["terminal"]):
        raise OmniError("only the owner of a session on a native harness can open its terminal")
    with seat.control.transaction():
        return seat.control.instruct(seat.session, instruction, seat.name)


@router.post("/sessions/{id}/interrupt", status_code=204)
async def interrupt(seat: Editor) -> None:
    """Ends the turn, and drops the instructions that wait behind it."""
    with seat.control.transaction():
        seat.control.interrupt(seat.session, seat.name)


@router.post("/sessions/{id}/questions/{question}", status_code=204)
async def answer(question: str, decided: Decided, seat: Editor) -> None:
    if seat.session.questions.get(question, {"answer": True})["answer"]:
        raise HTTPException(409, "this question is no longer open")
    by = "" if decided.outcome == "unattended" else seat.name
    with seat.control.transaction():
        seat.control.answer(seat.session, question, Answer(outcome=decided.outcome, by=by))
