"""The Plan: everything that decides what an agent may do, resolved and frozen. It names secrets and holds none."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field

from omni.core.acp_agent import AcpAgent
from omni.core.egress import EgressRule
from omni.core.limits import SandboxLimits
from omni.core.model import Frozen, Json, digest
from omni.core.policy import Label, PolicySet, rules_in
from omni.core.project import ProjectSetup
from omni.core.triggers import Trigger

BARE_AGENT = "@omni/templates/bare.yaml"
"""The file of the agent behind `omni claude` and its kin."""
GOVERNS = "governs/"
"""How the keys of `Plan.origins` start that name a project's files of settings and the scripts of its hooks."""
_SCRIPT = re.compile(
    r"""(?x)
    (?: ^ | [\s"'=(;|&] )                                       # The start of a word, and then
    ( \./\w[\w./-]*                                             # a program such as ./bin/token,
    | \.?\w[\w./-]* \. (?:sh|bash|py|[cm]?js|ts|rb|pl) \b       # or a file with a script's ending.
    )"""
)


class SecretSource(Frozen):
    """Where on the host a secret is read from."""

    kind: Literal["env", "file", "command"]
    value: str
    """The variable's name, the file's path or the command line."""

    def scripts(self) -> set[str]:
        """The workspace's files that its command runs, as far as its words show."""
        if self.kind != "command":
            return set()
        return {word.removeprefix("./") for word in _SCRIPT.findall(self.value)}


class Credential(Frozen):
    """A secret that the proxy adds to requests for some hosts, so that the sandbox never holds it."""

    type: Literal["https_bearer", "https_basic", "git_https", "gh_basic"]
    targets: tuple[str, ...]
    source: SecretSource
    username: str = ""
    env: tuple[str, ...] = ()
    """Variables that hold a placeholder inside the sandbox."""


class Ports(Frozen):
    """Plain TCP between the sandbox and the host's loopback."""

    reach: tuple[int, ...] = ()
    """The host's, for the agent to connect to."""
    expose: tuple[int, ...] = ()
    """The agent's, for the host to connect to."""


class SandboxSpec(Frozen):
    """What an agent's commands may read, write and reach."""

    type: Literal["auto", "linux_bwrap", "darwin_seatbelt", "none"] = "auto"
    read_paths: tuple[str, ...] = ()
    write_paths: tuple[str, ...] = (".",)
    allow_network: bool = False
    env_passthrough: tuple[str, ...] = ()
    egress_rules: tuple[EgressRule, ...] = ()
    credentials: tuple[Credential, ...] = ()
    ports: Ports = Field(default_factory=Ports)
    limits: SandboxLimits = Field(default_factory=SandboxLimits)


class OsEnv(Frozen):
    """Where an agent's shell and file tools work, and the sandbox round them."""

    cwd: str = "."
    setup: str = ""
    """A shell command that prepares a workspace that was made for a run."""
    sandbox: SandboxSpec = Field(default_factory=SandboxSpec)


class ModelAuth(Frozen):
    """Where the model is, when that is not the vendor's usual variables."""

    base_url: str = ""
    key: SecretSource | None = None
    api: Literal["", "responses", "chat"] = ""
    """Which of OpenAI's wire formats the endpoint speaks."""
    databricks_profile: str = ""
    login: bool = False
    """Use the user's own login to the vendor's CLI."""


class Price(Frozen):
    """Dollars for a million tokens. Cache rates default to the input rate."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


class Skill(Frozen):
    """Instructions that an agent loads when it needs them."""

    name: str
    description: str
    body: str
    files: tuple[str, ...] = ()
    """Keys of `Plan.files`: what lies beside its SKILL.md."""
    folder: str = ""


class FunctionTool(Frozen):
    """A tool that is a Python or TypeScript function."""

    type: Literal["function"] = "function"
    name: str
    language: Literal["python", "typescript"] = "python"
    file: str = ""
    """A key of `Plan.files`; empty for a function of an installed package."""
    callable: str = ""
    """`module.function`; empty where the tools are whatever `file` exports."""
    description: str = ""
    parameters: Json | None = None


class McpServer(Frozen):
    """A server of tools. Values of `headers` and `env` keep their `${VARIABLE}` references."""

    type: Literal["mcp"] = "mcp"
    name: str
    url: str = ""
    headers: dict[str, str] = {}
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    tools: tuple[str, ...] | None = None
    allow_private_network: bool = False
    from_project: bool = False
    """As the vendors have it, its `args` may hold references too, and a session goes on if it does not start."""


class BuiltinTool(Frozen):
    """A tool that ships with omni."""

    type: Literal["builtin"] = "builtin"
    name: str
    config: Json = {}


class Terminal(Frozen):
    """A long-running program that an agent types into and reads from."""

    type: Literal["terminal"] = "terminal"
    name: str
    command: str = "bash"
    args: tuple[str, ...] = ()
    os_env: OsEnv | None = None
    """None shares the agent's."""
    allow_cwd_override: bool = False
    scrollback: int = 10_000


Tool = Annotated[FunctionTool | McpServer | BuiltinTool | Terminal, Field(discriminator="type")]


class Delegation(Frozen):
    """The terms on which a parent may run this agent."""

    pass_history: bool = False
    max_sessions: int | None = None
    worktree: bool = False
    """Each of its sessions gets a git worktree of its own."""
    purposes: dict[str, str] = {}
    """The model for each purpose."""
    review_only: bool = False
    """It runs only as an independent reviewer: another vendor's model, given a diff and a contract, with no writes."""
    inherits: bool = False
    """It has its parent's skills, tools and project set-up. See `Plan.sub_agents`."""


class Origin(Frozen):
    """Where a setting was written."""

    file: str
    line: int = 0


class Plan(Frozen):
    """One agent, with everything that decides what it may do."""

    name: str
    description: str = ""
    source: str = ""
    """The agent's file, relative to the repository."""
    harness: str
    model: str
    models: dict[str, str] = {}
    """Each vendor's model for when the harness is switched."""
    allowed_harnesses: tuple[str, ...] = ()
    acp: AcpAgent | None = None
    auth: ModelAuth | None = None
    reasoning_effort: str = ""
    max_output_tokens: int | None = None
    context_window: int | None = None
    prices: dict[str, Price] = {}
    instructions: str = ""
    system_prompt_mode: Literal["append", "replace"] = "append"
    """What the instructions do to the vendor's system prompt. Without `os_env` they always replace it."""
    params: Json = {}
    skills: tuple[Skill, ...] = ()
    tools: tuple[Tool, ...] = ()
    os_env: OsEnv | None = None
    """None: no shell or file tools, and no sight of the workspace."""
    agents: tuple["Plan", ...] = ()
    delegation: Delegation | None = None
    triggers: tuple[Trigger, ...] = ()
    policy_sets: tuple[PolicySet, ...] = ()
    labels: dict[str, Label] = {}
    ask_timeout: float = 300
    project: ProjectSetup | None = None
    """None when it takes nothing from the project beyond skills, tools and sub-agents."""
    files: dict[str, str] = {}
    """The repository's code and skill files as digested, by path. Tools and handlers run from these copies."""
    origins: dict[str, Origin] = {}
    """Where each setting was written. Not digested."""

    @property
    def sandbox(self) -> SandboxSpec:
        if self.os_env:
            return self.os_env.sandbox
        return SandboxSpec(write_paths=())

    @property
    def is_bare(self) -> bool:
        """Whether it is the vendor's own agent, as `omni claude` and its kin run it."""
        return self.source == BARE_AGENT

    @property
    def borrows_dependencies(self) -> bool:
        """Whether a fresh worktree gets copies of the checkout's dependency folders, for want of a `setup`."""
        return self.os_env is not None and not self.os_env.setup

    def family(self) -> list["Plan"]:
        """Itself and every agent below it."""
        members = [self]
        for agent in self.agents:
            members += agent.family()
        return members

    def sub_agents(self) -> list["Plan"]:
        """As they run. What one inherits is filled in only now, so that a plan holds it once."""
        inherited = {"skills": self.skills, "tools": self.tools, "project": self.project, "files": self.files}
        governing = {key: origin for key, origin in self.origins.items() if key.startswith(GOVERNS)}
        agents = []
        for agent in self.agents:
            if agent.delegation and agent.delegation.inherits:
                agent = agent.but(**inherited, origins=agent.origins | governing)
            agents.append(agent)
        return agents

    def without_project_defaults(self) -> "Plan":
        """The plan that omni 0.2.0 made of the same files: an agent that does not ask for the set-up has none."""
        plan = self.but(agents=tuple(agent.without_project_defaults() for agent in self.agents))
        if not self.project or "project_settings" in self.origins:
            return plan
        sets = tuple(policy_set for policy_set in self.policy_sets if policy_set.name != self.project.policy_set)
        return plan.but(project=None, policy_sets=sets)

    def governing_files(self) -> set[str]:
        """The files that say what it may do: its own and its sets' YAML, its handlers, the project's settings, and
        the scripts that fetch its secrets, which run outside the sandbox.
        """
        files = {origin.file for origin in self.origins.values()}
        yaml_files = {file for file in files if file.lower().endswith((".yaml", ".yml"))}
        handlers = {rule.handler_file for rule in rules_in(self.policy_sets) if rule.handler_file}
        settings = {origin.file for key, origin in self.origins.items() if key.startswith(GOVERNS)}
        scripts = {script for source in self.secret_sources() for script in source.scripts()}
        return yaml_files | handlers | settings | scripts

    def secret_sources(self) -> list[SecretSource]:
        """Those of its credentials and of its model's key."""
        sources = [credential.source for credential in self.sandbox.credentials]
        if self.auth and self.auth.key:
            sources.append(self.auth.key)
        return sources

    def variables(self) -> set[str]:
        """The names that its own settings write as `${VARIABLE}`."""
        tools = [tool for tool in self.tools if tool.type in ("mcp", "builtin")]
        settings = [part.model_dump_json() for part in (self.auth, self.acp, *tools) if part]
        return set(re.findall(r"\$\{(\w+)(?::-[^}]*)?\}", " ".join(settings)))

    def content(self) -> dict[str, Any]:
        """The plan as JSON, without what reformatting a file would change.

        Defaults are left out, so a new field does not change the digest of an old plan.
        """
        data = self.model_dump(mode="json", exclude_defaults=True, exclude={"origins", "agents", "tools"})
        # A tool's type is a default too, but the plan cannot be read back without it.
        data["tools"] = [
            {"type": tool.type} | tool.model_dump(mode="json", exclude_defaults=True) for tool in self.tools
        ]
        data["agents"] = [agent.content() for agent in self.agents]
        return {key: value for key, value in data.items() if value != []}

    @property
    def digest(self) -> str:
        return digest(self.content())
