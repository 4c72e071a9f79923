"""Which model an agent has on which harness."""

import re

from omni.core.acp_agent import AcpAgent
from omni.core.default_models import MODEL_ALIASES
from omni.core.errors import USAGE, OmniError
from omni.core.harness import Harness
from omni.core.llm import vendor_of
from omni.core.plan import ModelAuth, Plan
from omni.harnesses import registry

_VENDORS_OWN_NAME = re.compile(r"(claude-[a-z]+-|claude-|gpt-|o|gemini-)\d.*|opus|sonnet|haiku")


def serves(harness: Harness, model: str) -> bool:
    """A model whose name does not say its vendor may run on any harness."""
    return not harness.vendors or vendor_of(model) in ("", *harness.vendors)


def may_be_named(harness: Harness, model: str, auth: ModelAuth | None) -> bool:
    """Whether a person may choose this pair. A proxy that translates serves any model, under any alias.

    So only a vendor's own name for its model, with no endpoint of the agent's own, is taken for a mistake.
    """
    has_own_endpoint = auth and (auth.base_url or auth.databricks_profile)
    return bool(has_own_endpoint) or serves(harness, model) or not _VENDORS_OWN_NAME.fullmatch(model)


def model_on(harness: Harness, models: dict[str, str]) -> str:
    """The model of an agent that names none which this harness can serve."""
    vendors = harness.vendors or (vendor_of(harness.default_model),)
    for vendor in vendors:
        if vendor in models:
            return models[vendor]
    return harness.default_model


def mismatch(harness: Harness, model: str) -> tuple[str, str]:
    """The message and the fix for a model that a harness cannot serve."""
    message = f"harness `{harness.name}` cannot serve `{model}`, a model from {vendor_of(model)}"
    vendors = " or ".join(harness.vendors)
    return message, f"Choose another harness or a model from {vendors}, or name a proxy in `executor.auth.base_url`."


def switch(
    plan: Plan,
    harness: str = "",
    model: str = "",
    acp: AcpAgent | None = None,
) -> Plan:
    """Moves an agent to another harness or model. `acp` is the command of an `acp:` harness that is new to it."""
    name = registry.canonical(harness or plan.harness)
    if name == plan.harness:
        acp = plan.acp
    elif plan.allowed_harnesses and name not in plan.allowed_harnesses:
        fix = f"Its `allowed_harnesses` are {', '.join(plan.allowed_harnesses)}."
        raise OmniError(f"`{plan.name}` may not run on `{name}`", fix=fix, exit_code=USAGE)

    auth = plan.auth
    has_own_endpoint = auth and (auth.base_url or auth.databricks_profile)
    if not has_own_endpoint:  # A proxy may give these names a meaning of its own.
        model = MODEL_ALIASES.get(model, model)

    target = registry.get(name, acp)
    if model and not may_be_named(target, model, plan.auth):
        message, fix = mismatch(target, model)
        raise OmniError(message, fix=fix, exit_code=USAGE)
    if not model:
        keeps_its_model = plan.model and (name == plan.harness or serves(target, plan.model))
        model = plan.model if keeps_its_model else model_on(target, plan.models)

    if not has_own_endpoint and vendor_of(model) != vendor_of(plan.model):
        auth = None  # One vendor's key must not go to another.
    return plan.but(harness=name, model=model, acp=acp, auth=auth)
