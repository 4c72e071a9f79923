"""An agent's harness, model and endpoint, out of all the places where a file may spell them."""

from typing import Any

from omni.core.errors import OmniError, did_you_mean
from omni.core.harness import Harness
from omni.core.llm import vendor_of
from omni.core.plan import AcpAgent, ModelAuth, Origin, Plan
from omni.harnesses import registry
from omni.plan.resolver.documents import origin, refuse_secrets
from omni.plan.resolver.sets import config
from omni.plan.resolver.sources import Sources
from omni.plan.switching import mismatch, model_on, serves
from omni.spec.agent import AgentFile
from omni.spec.environment import AuthFile, braced
from omni.spec.yaml import Place

SPELLINGS = {
    "harness": ("executor.harness", "executor.config.harness"),
    "model": ("executor.model", "executor.config.model", "llm.model"),
    "auth": ("executor.auth", "executor.connection", "llm.connection"),
    "profile": ("executor.profile", "executor.config.profile", "llm.profile"),
    "allowed_harnesses": ("executor.allowed_harnesses", "executor.config.allowed_harnesses"),
    "reasoning_effort": ("executor.reasoning_effort", "llm.reasoning_effort"),
    "max_output_tokens": ("llm.max_completion_tokens", "llm.max_tokens"),
    "context_window": ("executor.context_window",),
    "models": ("executor.models",),
    "permission_mode": ("executor.config.permission_mode",),
    "type": ("executor.type",),
    "ask_timeout": ("guardrails.ask_timeout", "ask_timeout"),
}


def harness_name(sources: Sources, written: str) -> str:
    """A name that no harness has may be that of an ACP agent in omni.yaml."""
    name = registry.canonical(written)
    return f"acp:{name}" if name in config(sources)[0].acp and name not in registry.names() else name


def acp_command(sources: Sources, harness: str) -> AcpAgent | None:
    kind, _, name = harness_name(sources, harness).partition(":")
    if kind != "acp" or not (file := config(sources)[0].acp.get(name)):
        return None
    return AcpAgent(**vars(file)).but(env={name: braced(text) for name, text in file.env.items()})


class Executor:
    def __init__(self, sources: Sources, file: AgentFile, place: Place) -> None:
        self.sources, self.file, self.place = sources, file, place
        self.origins: dict[str, Origin] = {}

    def setting(self, name: str) -> tuple[Any, Place]:
        """A setting's value, None when it is not written, and its place."""
        found = []
        for path in SPELLINGS[name]:
            value: Any = self.file
            for key in path.split("."):
                value = getattr(value, key, None)
            if value:
                found.append((value, self.place.first(path), path))
        for value, at, path in found[1:]:
            if value != found[0][0]:
                self.sources.report(at.problem("duplicate-key", f"`{path}` contradicts `{found[0][2]}`", "Keep one."))
        if not found:
            return None, self.place / "executor"
        self.origins[name] = origin(found[0][1])
        return found[0][:2]

    def settings(self, parent: Plan | None) -> dict[str, Any]:
        """Fields of the plan. A sub-agent that names neither harness nor model has its parent's."""
        (name, name_at), (model, model_at) = self.setting("harness"), self.setting("model")
        if not name and (kind := self.setting("type"))[0] not in (None, "omnigent"):
            name, name_at = kind
        models, auth = self._models(), self._auth()
        if parent and not name and (not model or vendor_of(model) in ("", vendor_of(parent.model))):
            name, model, auth = parent.harness, model or parent.model, auth or parent.auth
        usual = "claude-sdk" if not model or vendor_of(model) == "anthropic" else "openai-agents"
        name = harness_name(self.sources, name or usual)
        harness = self.harness(name, name_at)
        if harness and model and not serves(harness, model):
            self.sources.report(model_at.problem("model-mismatch", *mismatch(harness, model)))
        if model in ("opus", "sonnet", "haiku"):
            message = f"`{model}` is Claude Code's alias, which Anthropic's API does not know"
            fix = "Write the model's whole name, such as claude-sonnet-4-6."
            self.sources.report(model_at.problem("model-mismatch", message, fix, "warning"))
        self._permission_mode()
        self.origins |= {"harness": origin(name_at), "model": origin(model_at)}
        plain = ("reasoning_effort", "max_output_tokens", "context_window", "ask_timeout")
        return {key: value for key in plain if (value := self.setting(key)[0])} | {
            "harness": name,
            "model": model or (model_on(harness, models) if harness else ""),
            "models": models,
            "auth": auth,
            "acp": acp_command(self.sources, name),
            "allowed_harnesses": self._allowed(),
        }

    def harness(self, name: str, at: Place) -> Harness | None:
        try:
            return registry.get(name, acp_command(self.sources, name))
        except OmniError as error:
            near = did_you_mean(name.removeprefix("acp:"), config(self.sources)[0].acp)
            self.sources.report(at.problem("unknown-harness", error.message, near or error.fix))
            return None

    def _models(self) -> dict[str, str]:
        (shared, place), (own, at) = config(self.sources), self.setting("models")
        for models, where in ((shared.models, place / "models"), (own or {}, at)):
            self.origins |= {f"models/{vendor}": origin(where / vendor) for vendor in models}
        self.origins |= {f"prices/{model}": origin(place / "prices" / model) for model in shared.prices}
        return shared.models | (own or {})

    def _allowed(self) -> tuple[str, ...]:
        names, at = self.setting("allowed_harnesses")
        for index, name in enumerate(names or ()):
            self.harness(name, at / index)
        return tuple(sorted({harness_name(self.sources, name) for name in names or ()}))

    def _auth(self) -> ModelAuth | None:
        (file, at), (profile, profile_at) = self.setting("auth"), self.setting("profile")
        if file and profile and profile != file.profile:
            self.sources.report(profile_at.problem("duplicate-key", "`profile` contradicts `auth`", "Keep one."))
        if not file and not profile:
            return None
        self.origins["auth"] = origin(at if file else profile_at)
        file = file or AuthFile(type="databricks", profile=profile)
        refuse_secrets(self.sources, at)
        if file.type == "provider":
            providers = config(self.sources)[0].providers
            if file.name not in providers or providers[file.name].type == "provider":
                fix = did_you_mean(file.name, providers) or "Describe it under `providers` in omni.yaml."
                self.sources.report(at.problem("unknown-provider", f"no provider `{file.name}`", fix))
                return None
            file = providers[file.name]
        auth: ModelAuth = file.auth()
        return auth

    def _permission_mode(self) -> None:
        mode, at = self.setting("permission_mode")
        if mode in ("auto", "acceptEdits", "bypassPermissions"):
            message = "Omnigent's `permission_mode` has no effect in omni, where rules decide"
            self.sources.report(at.problem("unsupported-key", message, severity="warning"))
        elif mode:
            message = f"omni cannot honour `permission_mode: {mode}`, and to ignore it would loosen this agent"
            fix = "Use the `read-only` policy set, or the builtin `ask_on_os_tools`."
            self.sources.report(at.problem("unsupported-key", message, fix))
