"""Harnesses by name. A plugin adds one with an entry point in the group `omni.harnesses`."""

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name

from omni.core.acp_agent import AcpAgent
from omni.core.errors import OmniError, did_you_mean
from omni.core.harness import Harness

BUILTIN = {
    "claude-sdk": "omni.harnesses.claude_sdk:HARNESS",
    "claude-native": "omni.harnesses.claude_native:HARNESS",
    "codex": "omni.harnesses.codex_server:HARNESS",
    "codex-native": "omni.harnesses.codex_native:HARNESS",
    "openai-agents": "omni.harnesses.openai_agents:HARNESS",
    "opencode": "omni.harnesses.opencode:HARNESS",
    "gemini": "omni.harnesses.gemini:HARNESS",
    "pi": "omni.harnesses.pi:HARNESS",
}
FURTHER = {
    "copilot": "omni.harnesses.copilot:HARNESS",
    "qwen": "omni.harnesses.qwen:HARNESS",
    "kimi": "omni.harnesses.kimi:HARNESS",
    "hermes": "omni.harnesses.hermes:HARNESS",
    "antigravity": "omni.harnesses.antigravity:HARNESS",
    "cursor": "omni.harnesses.cursor:HARNESS",
}
"""These come with omni too. Their programs are large, so `make conformance` tests them, and `make test` does not."""
_BUNDLED = BUILTIN | FURTHER
ALIASES = {
    "claude": "claude-sdk",
    "claude_sdk": "claude-sdk",
    "openai-agents-sdk": "openai-agents",
    "agents_sdk": "openai-agents",
    "open-responses": "openai-agents",
    "native-claude": "claude-native",
    "native-codex": "codex-native",
    "opencode-native": "opencode",
    "native-opencode": "opencode",
    "pi-native": "pi",
    "native-pi": "pi",
    "gemini-cli": "gemini",
    "github-copilot": "copilot",
    "qwen-code": "qwen",
    "qwen-native": "qwen",
    "native-qwen": "qwen",
    "kimi-code": "kimi",
    "kimi-native": "kimi",
    "native-kimi": "kimi",
    "hermes-native": "hermes",
    "native-hermes": "hermes",
    "agy": "antigravity",
    "agy-native": "antigravity",
    "native-agy": "antigravity",
    "google-antigravity": "antigravity",
    "antigravity-native": "antigravity",
    "native-antigravity": "antigravity",
    "cursor-native": "cursor",
    "native-cursor": "cursor",
}
CUSTOM_ACP = "omni.harnesses.acp_custom:HARNESS"


@cache
def _plugins() -> Mapping[str, str]:
    from importlib.metadata import entry_points  # Slow to import, and a built-in harness does not need it.

    return {point.name: point.value for point in entry_points(group="omni.harnesses")}


def names() -> list[str]:
    """The built-in harnesses, then those of installed plugins."""
    return list(_BUNDLED | dict(_plugins()))


def command_of(name: str) -> str:
    """The command, as in `omni claude`, that runs a harness with no agent file. A vendor's harnesses share one."""
    return canonical(name).removesuffix("-native").removesuffix("-sdk")


def agent_name_of(harness: str) -> str:
    """What the agent of the harness's command is called."""
    return command_of(harness).replace(":", "-")


def commands() -> list[str]:
    """Those of every harness."""
    return list(dict.fromkeys(map(command_of, names())))


def is_command(word: str) -> bool:
    """Whether `omni WORD` runs a harness. Plugins are slow to find, so they are looked at last."""
    if word in _BUNDLED or word in map(command_of, _BUNDLED) or word.startswith("acp:"):
        return True
    return word in commands() or word in names()


def canonical(name: str) -> str:
    """A built-in harness's own name, given an alias or another case. Any other name stays as it is."""
    lower = name.lower()
    if lower in _BUNDLED:
        return lower
    return ALIASES.get(lower, name)


def reference(name: str, acp: AcpAgent | None = None) -> str:
    """Where the harness is defined, as `module:attribute`."""
    name = canonical(name)
    if name in _BUNDLED:
        return _BUNDLED[name]
    if acp:
        return CUSTOM_ACP
    if name in _plugins():
        return _plugins()[name]

    suggestion = did_you_mean(name, names()) or f"Known: {', '.join(names())}."
    ways = "Configure an ACP agent under `acp:` in omni.yaml, or install a plugin (entry point `omni.harnesses`)."
    raise OmniError(f"unknown harness `{name}`", fix=f"{suggestion} {ways}")


def get(name: str, acp: AcpAgent | None = None) -> Harness:
    """The harness of that name. `acp` is the plan's own ACP agent, where it has one."""
    place = reference(name, acp)
    if acp and place == CUSTOM_ACP:
        from omni.harnesses.acp_custom import configured  # Like every adapter, it loads only when it is used.

        return configured(name, acp)

    try:
        harness = resolve_name(place)
    except (ImportError, AttributeError) as error:
        raise OmniError(f"the plugin for harness `{name}` did not load: {error}") from error
    if not isinstance(harness, Harness):
        raise OmniError(f"the plugin for harness `{name}` is not an omni.core.harness.Harness: {place}")
    return harness
