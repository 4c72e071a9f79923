"""`enforce_sandbox`: a ceiling on the sandboxes of an agent, its terminals and its sub-agents."""

import posixpath
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Annotated, Literal

from omni.core.plan import OsEnv, Plan, SandboxSpec
from omni.policy.builtins.base import Params, Tighter
from omni.policy.builtins.registry import builtin_name

_NEVER_IMPLIED = ("omni.yaml", "omni.yml", "agents", "policies", "sessions")
"""Naming a hidden or protected path grants more than naming the folder above it."""


class Ceiling(Params):
    sandbox_type: Literal["auto", "linux_bwrap", "darwin_seatbelt"] = "auto"
    allow_network: Annotated[bool, Tighter.FALSE] = True
    write_paths: Annotated[tuple[str, ...] | None, Tighter.FEWER] = None
    read_paths: Annotated[tuple[str, ...] | None, Tighter.FEWER] = None
    env_passthrough: Annotated[tuple[str, ...] | None, Tighter.FEWER] = None


def constrain(plan: Plan, ceilings: Sequence[Ceiling] = ()) -> Plan:
    """The plan under its `enforce_sandbox` rules. They take powers away and never grant one."""
    rules = [rule for s in plan.policy_sets for rule in s.rules if builtin_name(rule.use) == "enforce_sandbox"]
    ceilings = [*ceilings, *(Ceiling.model_validate(rule.params or {}) for rule in rules)]
    if not ceilings and not plan.agents:
        return plan
    tools = tuple(t.but(os_env=_lower(t.os_env, ceilings)) if t.type == "terminal" else t for t in plan.tools)
    agents = tuple(constrain(agent, ceilings) for agent in plan.agents)
    return plan.but(os_env=_lower(plan.os_env, ceilings), tools=tools, agents=agents)


def _lower(os_env: OsEnv | None, ceilings: Sequence[Ceiling]) -> OsEnv | None:
    for ceiling in ceilings:
        os_env = os_env and os_env.but(sandbox=_under(os_env.sandbox, ceiling))
    return os_env


def _under(spec: SandboxSpec, ceiling: Ceiling) -> SandboxSpec:
    passed = ceiling.env_passthrough
    return spec.but(
        type=ceiling.sandbox_type if spec.type == "none" else spec.type,
        allow_network=spec.allow_network and ceiling.allow_network,
        write_paths=_common(spec.write_paths, ceiling.write_paths),
        read_paths=_common(spec.read_paths, ceiling.read_paths),
        env_passthrough=tuple(name for name in spec.env_passthrough if passed is None or name in passed),
    )


def _common(granted: tuple[str, ...], most: tuple[str, ...] | None) -> tuple[str, ...]:
    if most is None:
        return granted
    kept = [path for path in granted if any(_below(path, limit) is not None for limit in most)]
    wider = [path for path in granted if path not in kept]
    parts = [(limit, _below(limit, path)) for limit in most for path in wider]
    kept += [limit for limit, rest in parts if rest and not rest[0].startswith(".") and rest[0] not in _NEVER_IMPLIED]
    return tuple(dict.fromkeys(kept))


def _below(path: str, folder: str) -> tuple[str, ...] | None:
    """The steps from `folder` down to `path`; None when it is not inside."""
    inner, outer = (PurePosixPath(posixpath.normpath(text)).parts for text in (path, folder))
    rest = inner[len(outer) :]
    return rest if inner[: len(outer)] == outer and not (rest and rest[0] in ("/", "~", "..")) else None
