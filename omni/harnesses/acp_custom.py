"""The harness for an ACP agent that a project configures under `acp:` in omni.yaml."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from string import Template

from omni.core.acp_agent import AcpAgent
from omni.core.default_models import DEFAULT_MODELS
from omni.core.harness import Harness, TurnConfig
from omni.core.tools import OS_TOOLS, Dialect, VendorTool
from omni.harnesses import acp
from omni.harnesses.bridge import Bridge


def _launch(config: TurnConfig, system_prompt: str, bridge: Bridge) -> acp.AgentCommand:
    agent = config.acp
    assert agent
    ours = {"OMNI_BASE_URL": config.base_url, "OMNI_API_KEY": config.api_key, "OMNI_MODEL": config.model}
    argv = [Template(part).safe_substitute(ours) for part in agent.command]

    env = ours | _vendor_variables(agent.wire, config)
    for name, text in agent.env.items():
        env[name] = Template(text).safe_substitute(os.environ | ours)
    return acp.AgentCommand(argv, env, preface=system_prompt)


def _vendor_variables(wire: str, config: TurnConfig) -> dict[str, str]:
    """The variables by which that vendor's own client library finds the gateway."""
    match wire:
        case "":
            return {}
        case "anthropic":
            return {"ANTHROPIC_BASE_URL": config.base_url, "ANTHROPIC_API_KEY": config.api_key}
        case "gemini":
            return {"GOOGLE_GEMINI_BASE_URL": config.base_url, "GEMINI_API_KEY": config.api_key}
    return {"OPENAI_BASE_URL": f"{config.base_url}/v1", "OPENAI_API_KEY": config.api_key}


HARNESS = Harness(
    name="acp",
    executor=lambda host: acp.Acp(_launch, host),
    dialect=Dialect((), "*"),
    wires=("chat",),
    vendors=(),
    default_model=DEFAULT_MODELS["openai"],
    capabilities=acp.CAPABILITIES,
)
"""What the worker loads: the command reaches it in `TurnConfig`. The session uses `configured`."""


def configured(name: str, agent: AcpAgent) -> Harness:
    """The harness with that agent's own tool names, wire format and program."""
    tools = []
    for vendor_name, neutral in agent.tools.items():
        kind = OS_TOOLS.get(neutral["name"], "other")
        tools.append(VendorTool(vendor_name, neutral["name"], kind, neutral.get("args") or {}))

    capabilities = acp.CAPABILITIES
    if not agent.wire:  # Its model calls do not pass the gateway.
        capabilities = capabilities.but(phases=("request",), cost=False)

    return replace(
        HARNESS,
        name=name,
        dialect=Dialect(tuple(tools), "*"),
        wires=(agent.wire or "chat",),
        capabilities=capabilities,
        locate=partial(_locate, agent.command[0]),
    )


def _locate(program: str) -> list[Path]:
    if "/" in program:
        return [acp.sdk()]  # A command given by path must lie where the sandbox already looks: naming it opens nothing.
    return acp.needs(program, program)
