"""The server's half of the runner protocol, the same for a local process, a host's and a Pod."""

import time
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi.requests import HTTPConnection
from fastapi.responses import FileResponse
from sqlalchemy import ColumnElement, func, select

from omni.core import api
from omni.core.api import Count, Entry, Farewell, Job, Orders, Outcome, Report
from omni.core.errors import OmniError
from omni.core.plan import Plan
from omni.core.text import one_line
from omni.server import rules
from omni.server.auth import Admin, Plane, address, bearer
from omni.server.control import Control, hashed, new_secret
from omni.server.db import SessionRow, SpendRow
from omni.server.launchers import Hosts
from omni.server.sessions import BUNDLE, receive_bundle, send_bundle
from omni.transcript.ids import is_id
from omni.transcript.lines import decode, link

router = APIRouter(prefix="/v1", tags=["runners"])
ORDERS = ("instruction", "interrupt", "answer")


def _holder(connection: HTTPConnection, control: Control, holds: ColumnElement[bool]) -> SessionRow:
    if not (session := control.db.scalar(select(SessionRow).where(holds))):
        control.requests.count(address(connection, control))
        raise HTTPException(401, "this runner's token is not, or is no longer, good")
    control.seen[session.id] = time.monotonic()
    return session


async def _attempt(connection: HTTPConnection, control: Plane) -> SessionRow:
    return _holder(connection, control, SessionRow.runner_key == hashed(bearer(connection)))


Attempt = Annotated[SessionRow, Depends(_attempt)]


@router.post("/runner/claim")
async def claim(request: Request, control: Plane) -> Job:
    """Begins an attempt, under the floor and the grants of this moment."""
    session, token = _holder(request, control, SessionRow.launch_key == hashed(bearer(request))), new_secret()
    try:
        plan = control.rules.admit(Plan(**session.job["plan"]))
    except OmniError as error:
        with control.transaction():
            control.stop(session, Outcome(status="denied", reason=str(error)))
        raise
    with control.transaction():
        session.runner_key, session.reports = hashed(token), 0
        answered = [asked for asked in session.questions.values() if asked["answer"]]
        for id in session.questions:
            control.close_question(session, id)
        control.set_state(session, "running")
    copied = {name: getattr(session, name) for name in ("id", "owner", "saved_at", "began_at", "began", "done")}
    return Job(
        **copied,
        plan=plan,
        submission=session.job["submission"],
        submitted_at=session.job["submitted_at"],
        token=token,
        variables=tuple(rules.variables(plan)),
        answered=tuple(answered),
        orders=control.streams.entries(session.id, *ORDERS, after=session.done),
        idle=control.settings.idle,
        lease=control.settings.lease,
    )


@router.get("/runner/files", response_class=FileResponse, responses={200: BUNDLE})
async def fetch_files(control: Plane, session: Attempt) -> FileResponse:
    return await send_bundle(control.repo(session.owner), session.id)


@router.put("/runner/files", status_code=204, openapi_extra={"requestBody": BUNDLE})
async def save_files(request: Request, control: Plane, session: Attempt) -> None:
    length = session.length
    await receive_bundle(request, control.repo(session.owner), session)
    with control.transaction():
        session.saved_at = length


@router.get("/runner/transcripts")
async def fetch_transcripts(control: Plane, session: Attempt) -> dict[str, list[str]]:
    return control.streams.transcripts(session.id)


@router.get("/runner/orders")
async def wait_for_orders(request: Request, control: Plane, session: Attempt, after: Count = 0) -> Orders:
    """A long poll, which also renews the runner's lease."""
    channel, ends = control.streams.channel(session.id), time.monotonic() + min(control.settings.lease / 3, 20)
    orders = partial(control.streams.entries, session.id, *ORDERS)
    while not ((entries := orders(after=after)) or channel.viewers) and time.monotonic() < ends:
        after = session.last
        await channel.wait(ends - time.monotonic())
        await _attempt(request, control)
    viewers, channel.viewers = channel.viewers, []
    return Orders(entries=entries, viewers=tuple(viewers))


@router.post("/runner/reports", status_code=204)
async def report(sent: Report, control: Plane, session: Attempt) -> None:
    """Answered once all of it is on disk."""
    if sent.number > session.reports:
        with control.transaction():
            session.reports = sent.number
            for entry in sent.entries:
                _take(control, session, entry)


def _take(control: Control, session: SessionRow, entry: Entry) -> None:
    match entry:
        case Entry(kind="line"):
            _take_line(control, session, entry.ref, entry.text)
        case Entry(kind="question", asked=api.Asked() as asked):
            session.questions = session.questions | {entry.ref: asked.model_dump()}
        case Entry(kind="closed"):
            control.close_question(session, entry.ref)
            return
        case Entry(kind="began") if entry.ref.isdecimal():
            if session.began != int(entry.ref):
                session.began, session.began_at = int(entry.ref), session.length
            control.set_state(session, "running")
        case Entry(kind="ended", outcome=Outcome() as outcome) if entry.ref.isdecimal():
            control.finish(session, int(entry.ref), outcome)
        case _ if entry.kind != "notice":
            raise OmniError(f"a runner cannot report this `{entry.kind}`")
    control.streams.append(session, entry)
    if entry.kind == "ended" and session.about["chat"] and session.done >= session.instructed:
        control.set_state(session, "idle")


def _take_line(control: Control, session: SessionRow, id: str, line: str) -> None:
    event = decode(line.encode(), id)
    if [event.seq, event.prev] != session.heads.get(id, [0, ""]) or not is_id(id) or "\n" in line or "\r" in line:
        raise OmniError(f"event {event.seq} does not follow what the server has of session {id}")
    session.heads = session.heads | {id: [event.seq + 1, link(line.encode())]}
    if event.type == "model_call" and event.cost_usd and not (event.scripted or session.about["scripted"]):
        control.db.add(SpendRow(user=session.owner, session=session.id, cost_usd=max(event.cost_usd, 0)))
    if event.type == "message" and not session.title:
        session.title = one_line(event.text)


@router.get("/runner/spent")
async def spent_elsewhere(since: datetime, control: Plane, session: Attempt) -> float:
    """Dollars that the owner's other sessions have spent."""
    moment = since.replace(tzinfo=since.tzinfo or UTC).timestamp()
    theirs = (SpendRow.user == session.owner, SpendRow.at >= moment, SpendRow.session != session.id)
    return control.db.scalar(select(func.sum(SpendRow.cost_usd)).where(*theirs)) or 0.0


@router.post("/runner/farewell", status_code=204)
async def leave(farewell: Farewell, control: Plane, session: Attempt) -> None:
    with control.transaction():
        if farewell.gave_up:
            control.stop(session, farewell.outcome)
        else:
            session.outcome = farewell.outcome.model_dump()
            control.release(session)


@router.post("/hosts/{name}")
async def poll_as_host(name: api.Name, sent: api.HostReport, control: Plane, _: Admin) -> api.HostOrders:
    if not isinstance(control.launcher, Hosts):
        raise HTTPException(409, "this server takes no hosts: start it with --launcher hosts")
    return await control.launcher.poll(name, sent)
