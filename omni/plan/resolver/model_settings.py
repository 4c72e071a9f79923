"""An agent's harness, model and endpoint, out of all the places where a file may spell them."""

from typing import Any, NamedTuple

from omni.core.acp_agent import AcpAgent
from omni.core.default_models import DEFAULT_MODELS
from omni.core.errors import OmniError, did_you_mean
from omni.core.harness import Harness
from omni.core.llm import vendor_of
from omni.core.plan import ModelAuth, Origin, Plan
from omni.harnesses import registry
from omni.plan.former_defaults import written_model_key
from omni.plan.resolver import acp_programs
from omni.plan.resolver.config import read_config
from omni.plan.resolver.documents import origin
from omni.plan.resolver.refusals import refuse_secrets
from omni.plan.resolver.sources import Sources
from omni.plan.switching import may_be_named, mismatch, model_on
from omni.spec.agent import AgentFile
from omni.spec.environment import AuthFile, braced
from omni.spec.place import Place

SPELLINGS = {
    "harness": ("executor.harness", "executor.config.harness"),
    "model": ("executor.model", "executor.config.model", "llm.model"),
    "auth": ("executor.auth", "executor.connection", "llm.connection"),
    "profile": ("executor.profile", "executor.config.profile", "llm.profile"),
    "allowed_harnesses": ("executor.allowed_harnesses", "executor.config.allowed_harnesses"),
    "reasoning_effort": ("executor.reasoning_effort", "executor.config.reasoning_effort", "llm.reasoning_effort"),
    "max_output_tokens": ("llm.max_completion_tokens", "llm.max_tokens"),
    "context_window": ("executor.context_window", "executor.config.context_window"),
    "system_prompt_mode": ("executor.system_prompt_mode",),
    "models": ("executor.models",),
    "permission_mode": ("executor.config.permission_mode",),
    "type": ("executor.type",),
    "ask_timeout": ("guardrails.ask_timeout", "ask_timeout"),
}
COPIED = ("reasoning_effort", "max_output_tokens", "context_window", "system_prompt_mode", "ask_timeout")
"""The settings that go into the plan as they are written."""


def harness_name(sources: Sources, written: str) -> str:
    """A name that no harness has may be that of an ACP agent in omni.yaml, or of a vendor's that omni knows."""
    name = registry.canonical(written)
    configured = read_config(sources).content.acp
    program = name
    if name not in configured:
        program = acp_programs.SPELLINGS.get(name, name)
    is_acp = program in configured or program in acp_programs.COMMANDS
    if not is_acp or name in registry.names():
        return name
    if program in registry.names():  # A plugin has taken the name.
        return program
    return f"acp:{program}"


def acp_command(sources: Sources, harness: str) -> AcpAgent | None:
    """What omni.yaml says of an `acp:` harness, or else its vendor's usual command. None for any other harness."""
    kind, _, name = harness_name(sources, harness).partition(":")
    file = read_config(sources).content.acp.get(name)
    if kind != "acp":
        return None
    if file is None:
        command = acp_programs.COMMANDS.get(name)
        return AcpAgent(command=command) if command else None

    env = {variable: braced(text) for variable, text in file.env.items()}
    return AcpAgent(**vars(file)).but(env=env)


class _Setting(NamedTuple):
    value: Any
    """None when it is not written."""
    place: Place
    spelling: str = ""


class ModelSettings:
    """Reads from one agent's file the settings that say what runs it."""

    def __init__(self, sources: Sources, file: AgentFile, place: Place) -> None:
        self.origins: dict[str, Origin] = {}
        """Filled by `plan_fields`."""
        self._sources = sources
        self._file = file
        self._place = place

    def plan_fields(self, parent: Plan | None) -> dict[str, Any]:
        """A sub-agent that names no harness, and no model of another vendor, has its parent's."""
        written_harness = self._setting("harness")
        written_model = self._setting("model")
        if not written_harness.value:
            executor_type = self._setting("type")  # Omnigent's older name for the harness.
            if executor_type.value not in (None, "omnigent"):
                written_harness = executor_type
        models = self._models()
        auth = self._auth()

        name = written_harness.value
        model = written_model.value
        if parent and not name and vendor_of(model or "") in ("", vendor_of(parent.model)):
            name = parent.harness
            model = model or parent.model
            auth = auth or parent.auth
        name = harness_name(self._sources, name or _usual_harness(model))

        harness = self._harness(name, written_harness.place)
        if written_harness.value:
            self._warn_if_unconfigured(name, written_harness.place)
        if model:
            self._check_model(harness, model, auth, written_model.place)
        elif harness:
            model = model_on(harness, models)
        self._check_permission_mode()

        self.origins["harness"] = origin(written_harness.place)
        self.origins["model"] = origin(written_model.place)
        if written_model.value:
            self.origins[written_model_key(written_model.value)] = origin(written_model.place)
        copied = {key: self._setting(key).value for key in COPIED}
        return {
            **{key: value for key, value in copied.items() if value},
            "harness": name,
            "model": model or "",
            "models": models,
            "auth": auth,
            "acp": acp_command(self._sources, name),
            "allowed_harnesses": self._allowed_harnesses(),
        }

    def _setting(self, name: str) -> _Setting:
        """Under whichever of its spellings is written. Two that disagree are reported."""
        written = []
        for spelling in SPELLINGS[name]:
            value: Any = self._file
            for key in spelling.split("."):
                value = getattr(value, key, None)
            if value:
                written.append(_Setting(value, self._place.first(spelling), spelling))
        if not written:
            return _Setting(None, self._place / "executor")

        first, *others = written
        for other in others:
            if other.value != first.value:
                message = f"`{other.spelling}` contradicts `{first.spelling}`"
                self._sources.report(other.place.problem("duplicate-key", message, "Keep one."))
        self.origins[name] = origin(first.place)
        return first

    def _harness(self, name: str, at: Place) -> Harness | None:
        """None when there is no such harness, which is reported."""
        try:
            return registry.get(name, acp_command(self._sources, name))
        except OmniError as error:
            hint = did_you_mean(name.removeprefix("acp:"), read_config(self._sources).content.acp)
            self._sources.report(at.problem("unknown-harness", error.message, hint or error.fix))
            return None

    def _warn_if_unconfigured(self, harness: str, at: Place) -> None:
        kind, _, name = harness.partition(":")
        if kind != "acp" or name not in acp_programs.COMMANDS or name in read_config(self._sources).content.acp:
            return
        command = " ".join(acp_programs.COMMANDS[name])
        message = f"omni.yaml has no `acp.{name}`, so this runs `{command}` with no key or login"
        fix = "Add that entry, with the program's `command` and the `env` that it needs."
        self._sources.report(at.problem("unknown-harness", message, fix, "warning"))

    def _check_model(self, harness: Harness | None, model: str, auth: ModelAuth | None, at: Place) -> None:
        if harness and not may_be_named(harness, model, auth):
            self._sources.report(at.problem("model-mismatch", *mismatch(harness, model)))
        if model in ("opus", "sonnet", "haiku"):
            message = f"`{model}` is Claude Code's alias, which Anthropic's API does not know"
            fix = f"Write the model's whole name, such as {DEFAULT_MODELS['anthropic']}."
            self._sources.report(at.problem("model-mismatch", message, fix, "warning"))

    def _models(self) -> dict[str, str]:
        """Each vendor's model: the agent's own, or else that of omni.yaml."""
        config, config_place = read_config(self._sources)
        own = self._setting("models")
        own_models = own.value or {}

        for vendor in config.models:
            self.origins[f"models/{vendor}"] = origin(config_place / "models" / vendor)
        for vendor in own_models:
            self.origins[f"models/{vendor}"] = origin(own.place / vendor)
        for model in config.prices:
            self.origins[f"prices/{model}"] = origin(config_place / "prices" / model)
        return config.models | own_models

    def _allowed_harnesses(self) -> tuple[str, ...]:
        allowed = self._setting("allowed_harnesses")
        names = set()
        for index, name in enumerate(allowed.value or ()):
            self._harness(name, allowed.place / index)
            names.add(harness_name(self._sources, name))
        return tuple(sorted(names))

    def _auth(self) -> ModelAuth | None:
        auth = self._setting("auth")
        profile = self._setting("profile")
        if auth.value:
            file: AuthFile = auth.value
            self.origins["auth"] = origin(auth.place)
            if profile.value and profile.value != file.profile:
                message = "`profile` contradicts `auth`"
                self._sources.report(profile.place.problem("duplicate-key", message, "Keep one."))
        elif profile.value:
            file = AuthFile(type="databricks", profile=profile.value)
            self.origins["auth"] = origin(profile.place)
        else:
            return None

        refuse_secrets(self._sources, auth.place)
        if file.type == "provider":
            return self._provider(file.name, auth.place)
        return file.auth()

    def _provider(self, name: str, at: Place) -> ModelAuth | None:
        providers = read_config(self._sources).content.providers
        if name in providers and providers[name].type != "provider":
            return providers[name].auth()
        fix = did_you_mean(name, providers) or "Describe it under `providers` in omni.yaml."
        self._sources.report(at.problem("unknown-provider", f"no provider `{name}`", fix))
        return None

    def _check_permission_mode(self) -> None:
        mode = self._setting("permission_mode")
        if mode.value in ("auto", "acceptEdits", "bypassPermissions"):
            message = "Omnigent's `permission_mode` has no effect in omni, where rules decide"
            self._sources.report(mode.place.problem("unsupported-key", message, severity="warning"))
        elif mode.value:
            message = f"omni cannot honour `permission_mode: {mode.value}`, and to ignore it would loosen this agent"
            fix = "Use the `read-only` policy set, or the builtin `ask_on_os_tools`."
            self._sources.report(mode.place.problem("unsupported-key", message, fix))


def _usual_harness(model: str | None) -> str:
    if not model or vendor_of(model) == "anthropic":
        return "claude-sdk"
    return "openai-agents"
