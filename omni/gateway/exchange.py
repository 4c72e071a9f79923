"""One round trip: the keeper sees the request, the endpoint answers, and the keeper sees the reply."""

import asyncio
from collections.abc import Awaitable, Callable
from copy import deepcopy

from omni.core.llm import Gatekeeper, ModelReply, ModelRequest, Refused
from omni.core.model import Json
from omni.gateway import sse
from omni.gateway.call import Call, Failure, Upstream
from omni.gateway.downstream import Downstream
from omni.gateway.ledger import Ledger
from omni.gateway.reader import Reader, malformed
from omni.gateway.wire import MALFORMED


class Exchange:
    def __init__(self, call: Call, keeper: Gatekeeper, ledger: Ledger, tokens: int | None, effort: str) -> None:
        """Raises `Refused`, or one of `MALFORMED`, for a request that is not served."""
        self._call, self._keeper, self._ledger = call, keeper, ledger
        format = call.format
        self._edited = format.restrict(call.body) | format.tune(call.body, call.model, tokens, effort)
        self._slots = list(format.slots(call.body))
        self._edited |= ledger.restore(format, self._slots)
        parts = [slot.part for slot in self._slots]
        self.request = ModelRequest(format.name, call.model, call.track, parts, format.tools(call.body))
        self._reader = Reader(call)
        self._sent = 0
        self._holds_text = True

    async def admit(self) -> None:
        texts = [slot.part.text for slot in self._slots]
        await self._keeper.before_model(self.request)
        for slot, text in zip(self._slots, texts, strict=True):
            if slot.part.text != text:
                slot.write(slot.part)
                self._edited = True
        if self._edited:
            self._call.raw = sse.dump(self._call.body)
        self._holds_text = self._keeper.holds_text()

    def mend(self, failure: Failure) -> bool:
        """Whether the request has been changed so that the vendor will now take it."""
        call = self._call
        if not (needed := call.format.mend(call.body, failure.body.decode())):
            return False
        added = {name: ",".join(filter(None, (call.headers.get(name), value))) for name, value in needed.items()}
        call.headers, call.raw = {**call.headers, **added}, sse.dump(call.body)
        return True

    async def answer(
        self,
        upstream: Upstream,
        harness: Downstream,
        meter: Callable[[Reader], ModelReply],
        finish: Callable[[Awaitable[None]], Awaitable[None]],
    ) -> None:
        """`finish` runs the keeper's part to its end, even if the harness hangs up."""
        billable = False
        try:
            async with upstream.send(self._call) as answer:
                billable = True
                if not harness.response.prepared:
                    harness.response.headers.update(answer.headers)
                holding = self._holds_text or not self._call.stream
                async for event in self._reader.read(answer):
                    if not (holding := holding or self._holds(event.data)):
                        self._sent += 1
                        await harness.write(event.raw)
        except (Failure, asyncio.CancelledError) as error:
            if billable or isinstance(error, asyncio.CancelledError):
                await finish(self._report_cut(meter(self._reader)))
            raise
        await harness.write(await self._judge(meter(self._reader), finish))

    def _holds(self, event: Json) -> bool:
        try:
            return self._call.format.holds(event)
        except MALFORMED as error:
            raise malformed(error) from error

    async def _report_cut(self, reply: ModelReply) -> None:
        reply.complete = False
        try:
            await self._keeper.after_model(self.request, reply)
        except Refused:
            return  # The harness is getting an error as it is.

    async def _judge(self, reply: ModelReply, finish: Callable[[Awaitable[None]], Awaitable[None]]) -> bytes:
        format, body, text = self._call.format, deepcopy(self._reader.body), reply.text
        calls = [(node, self._ledger.read(format, node)) for node in format.calls(body)]
        reply.calls = [call for _, call in calls]
        await finish(self._keeper.after_model(self.request, reply))
        for node, call in calls:
            self._ledger.release(format, node, call)
        if reply.text != text and not self._sent:
            format.write_text(body, reply.text)
        try:
            return self._rest(body)
        except MALFORMED as error:
            raise malformed(error) from error

    def _rest(self, body: Json) -> bytes:
        """What the harness has not had yet: the endpoint's own bytes, unless the reply was edited."""
        reader, stream = self._reader, self._call.stream
        sent, held = reader.events[: self._sent], reader.events[self._sent :]
        if body == reader.body and stream != bool(reader.document):
            return bytes(reader.document) or b"".join(event.raw for event in held)
        if not stream:
            return sse.dump(body)
        return b"".join(self._call.format.stream(body, [event.data for event in sent], held))
