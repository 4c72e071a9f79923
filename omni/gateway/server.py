"""The gateway: a session's only way to a model. The agent's shell can reach it too, so it trusts no request."""

import asyncio
import hmac
import logging
import socket
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace

from aiohttp import web

from omni.core.errors import OmniError
from omni.core.llm import MAIN, Gatekeeper, ModelReply, Refused, Wire, vendor_of
from omni.core.model import Json
from omni.core.plan import Price
from omni.core.text import one_line
from omni.gateway import pricing, sse
from omni.gateway.call import FORMATS, Call, Failure, Upstream, route
from omni.gateway.downstream import Downstream
from omni.gateway.exchange import Exchange
from omni.gateway.ledger import Ledger
from omni.gateway.reader import MAX_BYTES, Reader
from omni.gateway.wire import MALFORMED

MAX_FAILURES = 6
MAX_RETRY_AFTER = 120
_NATIVE_WIRES: dict[str, Wire] = {"anthropic": "anthropic", "google": "gemini", "openai": "responses"}


class Gateway:
    def __init__(
        self,
        keeper: Gatekeeper,
        upstream: Upstream,
        *,
        token: str,
        models: Collection[str],
        prices: Mapping[str, Price],
        track: Callable[[Mapping[str, str], Json], str] = lambda headers, body: MAIN,
        tokens: int | None = None,
        effort: str = "",
    ) -> None:
        self.models = set(models)
        self._keeper, self._upstream, self._token = keeper, upstream, token
        self._prices, self._track, self._tuning = prices, track, (tokens, effort)
        self._ledger = Ledger()
        self._runners: list[web.BaseRunner] = []
        self._finishing: set[asyncio.Future[None]] = set()
        self._failures = 0

    async def serve(self, sock: socket.socket) -> None:
        """Begins to serve on a listening socket, and returns."""
        # A request that is not HTTP must not print a traceback on the user's terminal.
        quiet = logging.Logger(__name__, logging.CRITICAL)
        server = web.Server(self._handle, handler_cancellation=True, access_log=None, logger=quiet)
        runner = web.ServerRunner(server, shutdown_timeout=0.05)
        self._runners.append(runner)
        await runner.setup()
        await web.SockSite(runner, sock).start()

    async def close(self) -> None:
        """Calls under way are cut, and metered before this returns."""
        while self._runners:
            await self._runners.pop().cleanup()
        if self._finishing:
            _, waiting = await asyncio.wait(self._finishing, timeout=0.2)
            for task in waiting:
                task.cancel()
            await asyncio.gather(*waiting, return_exceptions=True)
        await self._upstream.close()

    async def complete(self, model: str, prompt: str, track: str = "policy", wire: Wire | None = None) -> ModelReply:
        """Asks a model for omni itself, past the keeper. Raises `OmniError` when there is no answer."""
        format = FORMATS[wire or _NATIVE_WIRES.get(vendor_of(model), "chat")]
        stream = format.name == "responses"  # The backend of a ChatGPT login takes nothing else.
        body = format.question(model, prompt) | ({"stream": True} if stream else {})
        for attempts_left in (2, 1, 0):
            reader = Reader(Call(format, model, stream, body, sse.dump(body), track=track))
            try:
                async with self._upstream.send(reader.call) as answer:
                    async for _ in reader.read(answer):
                        pass
                break
            except Failure as failure:
                if not (attempts_left and failure.passing and failure.retry_after <= MAX_RETRY_AFTER):
                    raise OmniError(failure.message) from None
                await asyncio.sleep(failure.retry_after or 0.5)
        return self._meter(reader)

    def _meter(self, reader: Reader) -> ModelReply:
        reply, extras = reader.metered()
        reply.cost_usd = pricing.cost(reply.model, reply.usage, self._prices, **extras)
        return reply

    async def _finish(self, work: Awaitable[None]) -> None:
        task = asyncio.ensure_future(work)
        self._finishing.add(task)
        task.add_done_callback(self._finishing.discard)
        # With the harness gone, nobody is left to be told of a refusal.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([task])
        task.result()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        found = route(request.raw_path)
        harness = Downstream(request, found[0] if found else FORMATS["chat"])
        try:
            if not found or request.method != "POST":
                # 426 makes Codex fall back from a WebSocket at once.
                raise Failure(
                    "the gateway serves only inference, over POST", 426 if "upgrade" in request.headers else 404
                )
            await self._run(await self._accept(request, harness), harness)
        except Failure as failure:
            await harness.fail(failure)
        except Refused as refusal:
            await harness.fail(Failure(str(refusal), fatal=True))
        except Exception as error:
            await harness.fail(
                Failure(f"the model call was refused, as omni failed ({type(error).__name__})", fatal=True)
            )
        return harness.response

    async def _accept(self, request: web.BaseRequest, harness: Downstream) -> Exchange:
        headers = {name.lower(): value for name, value in request.headers.items()}
        keys = (headers.get(name, "") for name in ("authorization", "x-api-key", "x-goog-api-key", "api-key"))
        if not any(hmac.compare_digest(ascii(key.removeprefix("Bearer ")), ascii(self._token)) for key in keys):
            raise Failure("the key is not this session's token", 401)
        try:
            call = Call.parse(request.raw_path, headers, await request.clone(client_max_size=MAX_BYTES).read())
            if call.format.name == "gemini" and len(self.models) == 1:
                (call.model,) = self.models  # Gemini CLI swaps a model's name for one that it prefers.
            if call.model not in self.models:
                served = ", ".join(sorted(self.models))
                raise Refused(f"the model `{one_line(call.model)}` is not in the plan, which has {served}")
            call.track, harness.stream = self._track(headers, call.body), call.stream
            return Exchange(call, self._keeper, self._ledger, *self._tuning)
        except web.HTTPRequestEntityTooLarge:
            raise Failure(f"the request is over {MAX_BYTES >> 20} MB", 413) from None
        except MALFORMED as error:
            raise Refused(f"the request is malformed ({one_line(repr(error))})") from None

    async def _run(self, exchange: Exchange, harness: Downstream) -> None:
        keep_alive = asyncio.create_task(harness.keep_alive())
        try:
            await exchange.admit()
            await self._answer(exchange, harness)
        except (Failure, Refused):
            raise
        except Exception as error:
            said = str(error) if isinstance(error, OmniError) else f"a model call failed inside omni: {error!r}"
            self._keeper.model_failed(exchange.request, one_line(said, 500), True)
            raise
        finally:
            keep_alive.cancel()

    async def _answer(self, exchange: Exchange, harness: Downstream) -> None:
        """Waits out a Retry-After, which not every harness would. Other retries are the harness's own."""
        while True:
            try:
                await exchange.answer(self._upstream, harness, self._meter, self._finish)
                self._failures = 0
                return
            except Failure as failure:
                if exchange.mend(failure):
                    continue
                failure = self._weigh(failure)
                self._keeper.model_failed(exchange.request, one_line(failure.message, 500), failure.fatal)
                if not (failure.passing and failure.retry_after):
                    raise failure from None
                await asyncio.sleep(failure.retry_after)

    def _weigh(self, failure: Failure) -> Failure:
        """Some harnesses would retry for ever."""
        self._failures += failure.passing
        if failure.passing and (self._failures >= MAX_FAILURES or failure.retry_after > MAX_RETRY_AFTER):
            self._failures = 0
            return replace(failure, message=f"gave up: {failure.message}", fatal=True, body=b"")
        return failure
