"""Codex's own terminal UI."""

from collections.abc import Sequence
from dataclasses import replace

from omni.core.harness import Host, Message, ToolCallComplete
from omni.core.model import Json
from omni.core.tools import ToolOutput, ToolSpec
from omni.harnesses import codex, codex_server, native
from omni.harnesses.bridge import FOREVER, Bridge
from omni.harnesses.channel import ChannelError

PREFIX = "mcp__omni"
DIALECT = codex.dialect(PREFIX)
_HOOKS = ("PreToolUse", "PostToolUse", "UserPromptSubmit", "PreCompact", "Stop")


class CodexNative(native.Native):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._coming: list[Json] = []

    async def command(
        self, history: Sequence[Message], system_prompt: str, bridge: Bridge
    ) -> tuple[list[str], dict[str, str]]:
        config, env = self.config, codex.environment(self.config)
        settings, resume = codex.settings(config, system_prompt, _HOOKS), []

        async def refuse(method: str, params: Json) -> None:
            raise ChannelError(f"omni does not answer {method}")

        # Only the app server can say which hooks to trust, and store a history.
        channel, process = await codex.app_server(settings, env, refuse, lambda method, params: None)
        settings["hooks"]["state"] = await codex.hook_trust(channel, config.cwd)
        models = (await channel.call("model/list", includeHidden=True))["data"]
        settings["notice.model_migrations"] = {model["model"]: model["upgrade"] for model in models if model["upgrade"]}
        # The UI fetches announcements whatever its settings say, so only the agent's commands get the proxy.
        proxies = {name: value for name, value in env.items() if name.lower() in ("http_proxy", "https_proxy")}
        settings["shell_environment_policy.set"], env = proxies, env | dict.fromkeys(proxies, "")
        if history:
            thread = (await channel.call("thread/start", cwd=config.cwd))["thread"]["id"]
            await codex.seed(channel, thread, history, DIALECT)
            resume = ["resume", thread]
        channel.close()
        await process.wait()
        if bridge.tools:
            server = {"url": bridge.mcp_url, "http_headers": bridge.headers, "tool_timeout_sec": FOREVER}
            settings["mcp_servers.omni"] = server | {
                "omit_tools_from": ["deferred"],
                "required": True,
                "default_tools_approval_mode": "approve",
            }
        return [codex.binary(), *resume, "--no-daemon", *codex.flags(settings)], env

    def offered(self, tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
        return codex.offered(tools, self.config)

    async def before_tool(self, hook: Json) -> Json:
        if not hook["tool_name"].startswith(f"{PREFIX}__"):
            return await codex.before_tool(self.host, self.config, hook)
        self._coming.append(hook)  # It gets its verdict when it arrives over MCP, which does not carry its id.
        return {}

    async def call_tool(self, name: str, args: Json) -> ToolOutput:
        same = (h for h in self._coming if (h["tool_name"], h["tool_input"]) == (f"{PREFIX}__{name}", args))
        if not (hook := next(same, None)):
            return ToolOutput(text="Codex did not announce this call.", is_error=True)
        self._coming.remove(hook)
        output = await codex.call_tool(self.host, self.config, name, args, hook["tool_use_id"], PREFIX)
        self.report(ToolCallComplete(call_id=hook["tool_use_id"], text=output.text, is_error=output.is_error))
        return output


HARNESS = replace(
    codex_server.HARNESS,
    name="codex-native",
    executor=CodexNative,
    dialect=DIALECT,
    capabilities=native.CAPABILITIES,
    locate=lambda: [codex.installation(), native.tmux()],
)
