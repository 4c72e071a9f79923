"""Function tools: the repository's Python and TypeScript."""

import json
import re

from omni.core.errors import OmniError
from omni.core.model import Json
from omni.core.plan import FunctionTool
from omni.core.tools import ToolCall, ToolSpec
from omni.tools.offer import MAX_NAME, Context, Offer
from omni.tools.sandboxed import CodeRunner
from omni.tools.schemas import object_schema

_NONE_FOUND = {
    "python": "Mark a function with `@tool`, from `omni.tools.authoring`.",
    "typescript": "Make a function its default export.",
}


async def offers(context: Context) -> list[Offer]:
    plan, found = context.plan, []
    runners: dict[str, CodeRunner] = {}
    for tool in plan.tools:
        if isinstance(tool, FunctionTool):
            if tool.language not in runners:
                runners[tool.language] = CodeRunner(context.sandbox(plan.os_env), plan.files, tool.language)
                context.closing.push_async_callback(runners[tool.language].close)
            runner = runners[tool.language]
            found += [_offer(tool, function, runner) for function in await _describe(tool, runner)]
    return found


async def _describe(tool: FunctionTool, runner: CodeRunner) -> list[Json]:
    request = {"op": "describe", "file": tool.file, "name": tool.callable, "declared": tool.parameters is not None}
    try:
        functions: list[Json] = await runner.request(request)
    except OmniError as error:
        old_node = "--experimental-strip-types" in error.message
        fix = "Install Node.js 22.6 or later." if old_node else error.fix
        raise OmniError(f"the tool `{tool.name}` did not load: {error.message}", fix=fix, file=tool.file) from None
    if not functions:
        fix = f"{_NONE_FOUND[tool.language]} A helper's name starts with `_`."
        raise OmniError("this file has no tool", fix=fix, file=tool.file)
    return functions


def _offer(tool: FunctionTool, function: Json, runner: CodeRunner) -> Offer:
    name = tool.name if tool.callable else function["callable"] or tool.name
    parameters = function["parameters"] if tool.parameters is None else tool.parameters
    if not re.fullmatch(rf"[A-Za-z0-9_-]{{1,{MAX_NAME}}}", name):
        raise OmniError(
            f"`{name}` cannot name a tool", fix=f"Use up to {MAX_NAME} letters, digits, _ and -.", file=tool.file
        )
    if not isinstance(parameters, dict) or parameters.get("type", "object") != "object":
        raise OmniError(f"the parameters of `{name}` are not the JSON Schema of an object", file=tool.file)
    request = {"op": "use", "file": tool.file, "name": function["callable"], "declared": tool.parameters is not None}

    async def run(call: ToolCall) -> str:
        if missing := [key for key in parameters.get("required", ()) if key not in call.args]:
            raise OmniError(f"invalid arguments: missing {', '.join(missing)}")
        value = await runner.request(request | {"args": call.args})
        return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    description = tool.description or str(function["description"]) or name
    return Offer(ToolSpec(name=name, description=description, parameters=object_schema(parameters)), run)
