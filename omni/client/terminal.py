"""A runner's end of a native harness's terminal: it dials the server once for each person who wants to see it."""

import asyncio
from contextlib import suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import WebSocketException

from omni.client.http import Http
from omni.core.errors import OmniError
from omni.core.runner_api import Viewer
from omni.session.native_terminal import NativeTerminal, attached
from omni.session.session import Session


async def show_terminal(server: Http, session: Session, viewer: Viewer, is_lasting: asyncio.Event) -> None:
    """Sends the screen to one viewer and types their keys, until either side closes.

    Until `is_lasting` is set, the UI is one that ends with its turn. The viewer then stays for the one that follows.
    """
    with suppress(OmniError, OSError, WebSocketException):
        async with server.socket(f"/runner/terminal/{viewer.id}") as socket:
            if not is_lasting.is_set():
                await _relay(session, viewer, socket)
                await is_lasting.wait()
            await _relay(session, viewer, socket)


async def _relay(session: Session, viewer: Viewer, socket: ClientConnection) -> None:
    """Returns when the UI ends, and raises when the viewer leaves."""
    async with attached(session, viewer.columns, viewer.rows, read_only=viewer.read_only) as screen:
        tasks = [asyncio.create_task(_draw(screen, socket)), asyncio.create_task(_type(screen, socket))]
        try:
            finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    for task in finished:
        task.result()


async def _draw(screen: NativeTerminal, socket: ClientConnection) -> None:
    while output := await screen.read():
        await socket.send(output)


async def _type(screen: NativeTerminal, socket: ClientConnection) -> None:
    while True:
        await screen.type(await socket.recv(decode=False))
