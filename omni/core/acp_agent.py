"""An agent that speaks the Agent Client Protocol, as `omni.yaml` configures it."""

from typing import Literal

from omni.core.model import Frozen, Json


class AcpAgent(Frozen):
    """A command that `harness: acp:<name>` runs."""

    command: tuple[str, ...]
    env: dict[str, str] = {}
    wire: Literal["", "anthropic", "responses", "chat", "gemini"] = ""
    """Empty when its model traffic cannot pass the gateway."""
    tools: dict[str, Json] = {}
    """Its tool names, each with the neutral `name` and `args` that it stands for."""
