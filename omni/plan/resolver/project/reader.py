"""Reads the parts of a project's set-up that an agent takes."""

from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from posixpath import dirname, normpath

from omni.core.errors import did_you_mean
from omni.core.plan import GOVERNS, McpServer, Origin, Skill
from omni.core.project import Hook, InstructionFile, ProjectPart, SlashCommand
from omni.plan.resolver import layout
from omni.plan.resolver.code import launched
from omni.plan.resolver.documents import origin
from omni.plan.resolver.project import agents, permissions, settings
from omni.plan.resolver.project.files import SharedFiles, walk, warn
from omni.plan.resolver.project.hooks import read_hooks, scripts_of
from omni.plan.resolver.project.instructions import RULE_FOLDERS, InstructionReader, folder_of
from omni.plan.resolver.project.servers import read_servers
from omni.plan.resolver.project.skills import COMMAND_FOLDERS, SKILL_FOLDERS, SkillReader
from omni.plan.resolver.project.variables import read_variables, value_of
from omni.plan.resolver.refusals import holds_secret
from omni.plan.resolver.sources import Sources
from omni.policy.permission_rules import parse_rule
from omni.spec.place import Place

CODEX_RULES = ".codex/rules"
HOOK_SCRIPTS = (".claude/hooks", ".codex/hooks")
_NESTED_SKILL_FOLDERS = tuple(f"/{folder}" for folder in SKILL_FOLDERS)
_READ_KEYS = {
    settings.CLAUDE: (
        *("$schema", "permissions", "env", "hooks", "disableAllHooks", "claudeMdExcludes"),
        *("disabledMcpjsonServers", "enabledMcpjsonServers", "enableAllProjectMcpServers"),
    ),
    settings.MCP: ("$schema", "mcpServers"),
    settings.CODEX: ("mcp_servers", "hooks"),
    settings.CODEX_HOOKS: ("$schema", "description", "hooks"),
    settings.GEMINI: ("$schema", "mcpServers", "excludeTools", "tools.exclude", "mcp.allowed", "mcp.excluded"),
}
_NOT_READ: dict[ProjectPart, tuple[str, ...]] = {
    "permissions": (
        *(".gemini/policies", "opencode.json", "opencode.jsonc", ".opencode/opencode.json"),
        *(".qwen/settings.json", ".github/copilot/settings.json", ".cursor/cli.json"),
    ),
    "mcp": (".opencode/tools", ".opencode/tool", ".kimi-code/mcp.json", ".cursor/mcp.json"),
    "agents": (
        *(".codex/agents", ".gemini/agents", ".opencode/agents", ".opencode/agent"),
        *(".agents/agents", ".github/agents", ".qwen/agents", ".kimi-code/agents"),
    ),
    "hooks": (
        *(".opencode/plugins", ".opencode/plugin", ".pi/extensions"),
        *(".agents/hooks.json", ".github/hooks", ".cursor/hooks.json"),
    ),
}
"""The vendors' other files, under the part that they would belong to."""


@dataclass
class ProjectParts:
    """What a project's files say."""

    instructions: list[InstructionFile] = field(default_factory=list)
    rules: list[permissions.WrittenPermission] = field(default_factory=list)
    skills: dict[str, Skill] = field(default_factory=dict)
    commands: dict[str, SlashCommand] = field(default_factory=dict)
    sub_agents: dict[str, agents.ProjectAgent] = field(default_factory=dict)
    servers: dict[str, McpServer] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    hooks: list[Hook] = field(default_factory=list)
    code: dict[str, str] = field(default_factory=dict)
    """The scripts of its hooks and servers."""
    origins: dict[str, Origin] = field(default_factory=dict)
    """By the keys of `Plan.origins`."""


def read_project(sources: Sources, parts: Collection[ProjectPart], cwd: str = ".") -> ProjectParts:
    """The result is shared between agents, and must not be changed."""
    key = ("project", frozenset(parts), cwd)
    return sources.once(key, lambda: _ProjectReader(sources, normpath(cwd)).read(parts))


class _ProjectReader:
    def __init__(self, sources: Sources, cwd: str) -> None:
        self._sources = sources
        self._files = SharedFiles(sources)
        self._cwd = "." if cwd.startswith(("/", "~", "..")) else cwd
        self._found = ProjectParts()

    def read(self, parts: Collection[ProjectPart]) -> ProjectParts:
        readers = {
            "permissions": self._permissions,  # First, since they may forbid an import.
            "instructions": self._instructions,
            "skills": self._skills,
            "commands": self._commands,
            "agents": self._agents,
            "mcp": self._servers,
            "env": self._variables,
            "hooks": self._hooks,
        }
        for part, read_part in readers.items():
            if part in parts:
                read_part()
        for part in parts:
            self._name_unread_files(part)
        return self._found

    def _granting_settings(self, path: str) -> Place:
        """A file that could start a program governs the agent even while it is not there."""
        self._found.origins[GOVERNS + path] = Origin(file=path)
        return self._settings(path)

    def _settings(self, path: str) -> Place:
        """Each file of settings that is there governs the agent, even while it says nothing."""

        def load() -> Place:
            place = settings.parse_settings(self._files, path, self._files.exact_text(path))
            self._name_unread_keys(place)
            return place

        self._govern(path)
        return self._sources.once(("project settings", path), load)

    def _govern(self, path: str) -> None:
        if self._sources.is_file(path) or self._sources.is_folder(path):
            for spelling in (path, self._sources.real(path)):
                self._found.origins[GOVERNS + spelling] = Origin(file=spelling)

    def _name_unread_keys(self, place: Place) -> None:
        known = _READ_KEYS[place.file]
        unread = [key for key in place.value if key not in known]
        for section in ("tools", "mcp"):
            if place.file == settings.GEMINI and isinstance((place / section).value, dict):
                unread.remove(section)
                dotted_keys = [f"{section}.{key}" for key in place.value[section]]
                unread += [key for key in dotted_keys if key not in known]
        if unread:
            fix = did_you_mean(unread[0], known, cutoff=0.8)
            warn(self._files, place.first(unread[0]), f"omni does not honour `{'`, `'.join(unread)}`", fix)

    def _name_unread_files(self, part: ProjectPart) -> None:
        for path in _NOT_READ.get(part, ()):
            if self._sources.is_file(path) or self._sources.is_folder(path):
                fix = "Write what it says in .claude/, or in the agent's file and policy sets."
                warn(self._files, Place(path), "omni does not read this", fix)

    def _permissions(self) -> None:
        files = self._files
        found = list(permissions.from_claude(files, self._settings(settings.CLAUDE)))
        found += permissions.from_gemini(files, self._settings(settings.GEMINI))
        self._govern(CODEX_RULES)
        self._govern(".claude/settings.local.json")
        for path in self._sources.list(CODEX_RULES):
            text = files.exact_text(path) if path.endswith(".rules") else None
            if text:
                self._govern(path)
                found += permissions.from_codex(files, path, text)
        self._found.rules = permissions.distinct(files, found)

    def _instructions(self) -> None:
        denials = [parse_rule(rule.text) for rule in self._found.rules if rule.hides_files]
        reader = InstructionReader(self._files, lambda path: any(rule.covers_file(path, "/") for rule in denials))
        reader.add_folders(map(folder_of, self._nested_instructions()), self._cwd)
        for folder in RULE_FOLDERS:
            reader.add_rules(folder)

        self._found.instructions = sorted(reader.found, key=lambda file: bool(file.paths))
        for file in reader.found:
            self._found.origins[f"instructions/{file.file}"] = Origin(file=file.file, line=1)

    def _nested_instructions(self) -> list[str]:
        """Not an agent's own AGENTS.md, nor what the project excludes, nor a skill's."""
        paths = [path for path in self._sources.instruction_files() if folder_of(path)]
        if not paths:
            return []

        claude = settings.parse_settings(self._files, settings.CLAUDE, self._files.text(settings.CLAUDE))
        excluded = [glob.value for glob in settings.items(self._files, claude, "claudeMdExcludes", str)]
        kept = []
        for path in paths:
            is_an_agents = path.startswith("agents/") and layout.image_at(self._sources, folder_of(path))
            is_excluded = any(fnmatchcase(f"/{path}", glob) for glob in excluded)
            if not is_an_agents and not is_excluded and not path.startswith(SKILL_FOLDERS):
                kept.append(path)
        return kept

    def _skills(self) -> None:
        reader = SkillReader(self._files)
        reader.add_skills(SKILL_FOLDERS)
        self._take(reader)
        self._name_nested_skills()

    def _name_nested_skills(self) -> None:
        """Vendors offer a subfolder's skills once the agent works there. A plan's skills are the same everywhere."""
        nested = set()
        for path in self._sources.skill_files():
            folder = dirname(dirname(path))
            if folder.endswith(_NESTED_SKILL_FOLDERS):
                nested.add(folder)

        linked = {self._sources.real(skill.folder) for skill in self._found.skills.values()}
        for folder in sorted(nested):
            skills = {path for path in self._sources.list(folder) if self._sources.is_folder(path)}
            if skills - linked:
                fix = "Move them to .claude/skills at the repository's root, or link to them from there."
                warn(self._files, Place(folder), "omni does not read the skills of a subfolder", fix)

    def _commands(self) -> None:
        reader = SkillReader(self._files)
        reader.add_commands(COMMAND_FOLDERS)
        self._take(reader)

    def _take(self, reader: SkillReader) -> None:
        found = self._found
        found.skills |= reader.skills
        found.commands = reader.commands | found.commands
        found.origins = reader.origins | found.origins

    def _agents(self) -> None:
        for agent in agents.read_agents(self._files):
            first = self._found.sub_agents.setdefault(agent.name, agent)
            if first is not agent:
                warn(self._files, Place(agent.file), f"{first.file} has the same name and is used instead")

    def _servers(self) -> None:
        found = self._found
        claude = self._settings(settings.CLAUDE)
        disabled = {name.value for name in settings.items(self._files, claude, "disabledMcpjsonServers", str)}
        for path in (settings.MCP, settings.CODEX, settings.GEMINI):
            for server, at in read_servers(self._files, self._granting_settings(path)):
                if server.name in disabled:
                    continue
                first = found.servers.setdefault(server.name, server)
                first_origin = found.origins.setdefault(f"tool/{server.name}", origin(at))
                if first is server:
                    self._add_server_code(server)
                elif first != server:
                    warn(self._files, at, f"{first_origin.file} has a server of this name, which is used instead")

    def _add_server_code(self, server: McpServer) -> None:
        """Only shared files may enter the plan. The server runs any other from the workspace."""
        words = (server.command, *server.args)
        code, trace = self._sources.traced(lambda: launched(self._sources, words, self._cwd))
        self._sources.trace.inputs |= trace.inputs
        for path in code:
            if self._files.is_shared(path):
                self._found.code[path] = self._script(path)

    def _variables(self) -> None:
        for name, at in read_variables(self._files, self._granting_settings(settings.CLAUDE)):
            self._found.env[name] = value_of(at)
            self._found.origins[f"env/{name}"] = origin(at)

    def _hooks(self) -> None:
        found = self._found
        for path in (settings.CLAUDE, settings.CODEX_HOOKS, settings.CODEX):
            place = self._granting_settings(path)
            if (place / "disableAllHooks").value is True:
                continue
            for hook, at in read_hooks(self._files, place):
                if holds_secret(at):
                    fix = "Read it from a variable. If this was committed, revoke it."
                    self._sources.report(at.problem("literal-secret", "a secret is written in this hook", fix))
                elif hook not in found.hooks:
                    found.origins[f"hook/{len(found.hooks)}"] = origin(at)
                    found.hooks.append(hook)
        if found.hooks:
            self._add_hook_scripts()

    def _add_hook_scripts(self) -> None:
        """They are digested and protected, or a change to a script would be a change to a hook that nobody sees."""
        scripts = [script for hook in self._found.hooks for script in scripts_of(hook)]
        for folder in HOOK_SCRIPTS:
            scripts += walk(self._files, folder)

        for script in scripts:
            path = self._sources.join("", script)
            if path and self._sources.is_file(path) and self._files.is_shared(path):
                self._govern(path)
                self._found.code[path] = self._script(path)

    def _script(self, path: str) -> str:
        """Its text, or for a compiled program its checksum."""
        peeked = self._sources.peek(path)
        if "\0" in peeked or "\ufffd" in peeked:
            return self._sources.stamp(path)
        return self._files.text(path) or ""
