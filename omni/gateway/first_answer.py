"""An upstream whose first answer in the conversation is tool calls that the model has made before."""

from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager

from omni.core.held_call import CallAsMade
from omni.core.llm import MAIN, Usage
from omni.core.model import Json
from omni.core.script import ModelScript, Step
from omni.core.tools import Dialect, ToolCall
from omni.gateway.call import Call, Upstream, UpstreamResponse
from omni.gateway.scripted import ScriptedModel


class FirstAnswer:
    """That answer costs nothing. Every other call goes to `rest`."""

    def __init__(self, calls: Sequence[CallAsMade], dialect: Dialect, rest: Upstream) -> None:
        self._dialect = dialect
        self._rest = rest
        in_vendors_names = tuple(ToolCall.of(call.name, call.args) for call in calls)
        step = Step(calls=in_vendors_names, usage=Usage())
        self._first: Upstream | None = ScriptedModel(ModelScript(steps=(step,)), self._as_offered)

    def send(self, call: Call) -> AbstractAsyncContextManager[UpstreamResponse]:
        first = self._first
        if not first or call.track != MAIN:
            return self._rest.send(call)
        self._first = None
        return first.send(call)

    async def close(self) -> None:
        await self._rest.close()

    def _as_offered(self, call: ToolCall, offered: Collection[str]) -> tuple[str, Json]:
        """A hook may know a tool by another name than the model does."""
        if call.name in offered:
            return call.name, call.args
        return self._dialect.vendor(self._dialect.neutral(call.name, call.args), offered)
