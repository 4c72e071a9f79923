"""The tools of MCP servers. A command runs in a sandbox; a URL is called from the host, where its headers stay."""

import asyncio
import hashlib
import json
import logging
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import Client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp.shared.message import SessionMessage

from omni.core.egress import EgressRule, join_host
from omni.core.errors import OmniError, did_you_mean
from omni.core.events import EgressEvent
from omni.core.frontend import Answer, Question
from omni.core.plan import McpServer, SandboxSpec
from omni.core.text import one_line
from omni.core.tools import ToolCall, ToolSpec
from omni.sandbox.egress import Egress
from omni.tools.offer import MAX_NAME, TIMEOUT, Context, Offer
from omni.tools.pages import page_text
from omni.tools.sandboxed import Program
from omni.tools.schemas import object_schema

MAX_PAGES = 100
_PRIVATE = "{} is not at a public address. If it is your own server, give it `allow_private_network: true`."

# Failures reach the user as one line; the SDK would also log each with a traceback.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


async def offers(context: Context) -> list[Offer]:
    connections = [Connection(tool, context) for tool in context.plan.tools if isinstance(tool, McpServer)]
    for connection in connections:
        connection.open()
        context.closing.push_async_callback(connection.close)
    return [offer for connection in connections for offer in await connection.offers()]


class Connection:
    """One server. The SDK's client must be entered and left by one task, so it has its own. A lost one reconnects."""

    def __init__(self, server: McpServer, context: Context) -> None:
        self._server, self._context = server, context
        self._url = context.expand(server.url)
        self._headers = {key: context.expand(value) for key, value in server.headers.items()}
        self._env = {key: context.expand(value) for key, value in server.env.items()}

    def open(self) -> None:
        self._ready: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._done, self._cause = asyncio.Event(), ""
        self._task: asyncio.Future[Any] = asyncio.create_task(self._hold())

    async def close(self) -> None:
        self._done.set()
        if not self._ready.done():
            self._task.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(self._task, return_exceptions=True), 5)

    async def offers(self) -> list[Offer]:
        tools: dict[str, types.Tool] = {}
        async with self._client() as client:
            cursor = None
            for _ in range(MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools |= {tool.name: tool for tool in page.tools}
                if not (cursor := page.next_cursor):
                    break
            else:
                raise OmniError(f"its list of tools is over the limit of {MAX_PAGES} pages")
        wanted = tools if self._server.tools is None else self._server.tools
        if missing := next((name for name in wanted if name not in tools), None):
            message = f"the MCP server `{self._server.name}` has no tool `{missing}`"
            raise OmniError(message, fix=did_you_mean(missing, tools) or f"It has: {', '.join(tools)}.")
        return [self._offer(tools[name]) for name in dict.fromkeys(wanted)]

    def _offer(self, tool: types.Tool) -> Offer:
        async def run(call: ToolCall) -> str:
            if self._done.is_set():
                await self.close()
                self.open()
            async with self._client() as client:
                result = await client.call_tool(tool.name, call.args)
            text = "\n".join(map(_text, result.content))
            if not text and result.structured_content is not None:
                text = json.dumps(result.structured_content, ensure_ascii=False)
            if result.is_error:
                raise OmniError(text or "the tool failed")
            return text

        name = _tool_name(f"{self._server.name}__{tool.name}")
        schema = object_schema(tool.input_schema)
        return Offer(ToolSpec(name=name, description=tool.description or name, parameters=schema, kind="mcp"), run)

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Client]:
        try:
            async with asyncio.timeout(TIMEOUT):
                await asyncio.wait([self._ready, self._task], return_when=asyncio.FIRST_COMPLETED)
                if not self._ready.done():
                    raise OmniError("it did not start")
                yield self._ready.result()
        except Exception as error:
            if isinstance(error, MCPError) and error.code == types.CONNECTION_CLOSED:
                self._done.set()
            cause = f"it gave no answer in {TIMEOUT:g} s" if isinstance(error, TimeoutError) else _explain(error)
            raise OmniError(f"the MCP server `{self._server.name}` failed: {self._cause or cause}") from None

    async def _hold(self) -> None:
        try:
            async with Client(self._http() if self._server.url else self._stdio()) as client:
                self._ready.set_result(client)
                await self._done.wait()
        except Exception as error:
            self._cause = self._cause or _explain(error)
        finally:
            self._done.set()

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[Any]:
        egress = self._way_out()
        async with AsyncExitStack() as closing:
            closing.push_async_callback(egress.close)
            options = await egress.client_options()
            http = httpx2.AsyncClient(headers=self._headers, timeout=httpx2.Timeout(30, read=None), **options)
            http.event_hooks["response"].append(self._note_refusal)
            if urlsplit(self._url).path.rstrip("/").endswith("/sse"):
                async with sse_client(self._url, httpx_client_factory=lambda **_: http) as both:  # type: ignore[arg-type]
                    yield both
            else:
                async with http, streamable_http_client(self._url, http_client=http) as both:
                    yield both

    def _way_out(self) -> Egress:
        """A proxy of its own, so that DNS cannot lead to a private address. The SDK keeps redirects to one origin."""

        async def refuse(question: Question) -> Answer:
            return Answer(outcome="refused")

        def note(event: EgressEvent) -> None:
            if event.verdict == "deny":
                self._cause = _PRIVATE.format(event.host) if event.rule == "private-address" else event.reason

        url = httpx2.URL(self._url)
        rule = EgressRule.parse(f"* {join_host(url.raw_host.decode(), url.port)}")
        spec = (
            SandboxSpec(allow_network=True) if self._server.allow_private_network else SandboxSpec(egress_rules=(rule,))
        )
        context = self._context
        return Egress(spec, scratch=context.scratch, record=note, ask=refuse, on_secret=context.on_secret)

    async def _note_refusal(self, response: httpx2.Response) -> None:
        if response.status_code in (401, 403) and "x-omni-egress" not in response.headers:
            self._cause = f"it answered {response.status_code} {response.reason_phrase}. Check its `headers`."
        elif response.status_code == 502:
            self._cause = one_line(
                page_text((await response.aread()).decode(errors="replace")).rpartition("\n")[2], 300
            )
        elif response.is_success:
            self._cause = ""

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
        sandbox, program = self._context.sandbox(self._context.plan.os_env, sees_workspace=True), Program()

        async def read() -> None:
            with to_client, suppress(anyio.BrokenResourceError):
                try:
                    while True:
                        with suppress(ValueError):  # Many servers print a banner among their messages.
                            message = types.jsonrpc_message_adapter.validate_json(await program.receive())
                            await to_client.send(SessionMessage(message))
                except OmniError as error:
                    self._cause = error.message
                    self._done.set()

        async def write() -> None:
            with from_client:
                async for item in from_client:
                    await program.send(item.message.model_dump_json(by_alias=True, exclude_unset=True))

        pumps: list[asyncio.Task[None]] = []
        try:
            await program.start(sandbox, [self._server.command, *self._server.args], self._env, stdio=True)
            pumps += [asyncio.create_task(read()), asyncio.create_task(write())]
            yield incoming, outgoing
        finally:
            for pump in pumps:
                pump.cancel()
            await program.stop(grace=1 if self._ready.done() else 0)


def _tool_name(wanted: str) -> str:
    """A name that every vendor accepts."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", wanted)
    return (
        name if len(name) <= MAX_NAME else f"{name[: MAX_NAME - 7]}_{hashlib.sha256(wanted.encode()).hexdigest()[:6]}"
    )


def _text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return (
        str(block.uri) if isinstance(block, types.ResourceLink) else f"[{block.type} content, which is not passed on]"
    )


def _explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
