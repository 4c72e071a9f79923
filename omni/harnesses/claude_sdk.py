"""Claude Code, through the Claude Agent SDK."""

from omni.core import patches
from omni.core.default_models import DEFAULT_MODELS
from omni.core.harness import Capabilities, Executor, Harness, Host
from omni.harnesses import claude, claude_bare
from omni.harnesses.lazy_packages import import_on_use, load_on_use


def _executor(host: Host) -> Executor:
    load_on_use("claude_agent_sdk")
    import_on_use("importlib.metadata")
    patches.keep_mcp_out_of_claude_sdk()
    patches.hide_package("opentelemetry")  # The SDK would load it to look for a trace, and the worker has none.
    from omni.harnesses.claude_sdk_executor import ClaudeSdk  # The SDK is slow to import, and only the worker needs it.

    return ClaudeSdk(host)


HARNESS = Harness(
    name="claude-sdk",
    executor=_executor,
    dialect=claude.DIALECT,
    wires=("anthropic",),
    vendors=("anthropic",),
    default_model=DEFAULT_MODELS["anthropic"],
    capabilities=Capabilities(images=True, subagents=True),
    locate=lambda: [claude.binary()],
    env=claude.ENV,
    has_own_prompt=True,
    bare=claude_bare.HEADLESS,
    track=claude.track,
)
