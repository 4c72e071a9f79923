"""An agent's tools: those that its file declares and those that lie in its image."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from posixpath import basename, dirname, join, splitext

from omni.core.errors import did_you_mean
from omni.core.plan import BuiltinTool, FunctionTool, Origin, OsEnv, Terminal, Tool
from omni.core.tools import OS_TOOLS
from omni.plan.resolver import layout
from omni.plan.resolver.code import launched, locate, with_imports
from omni.plan.resolver.documents import origin, read
from omni.plan.resolver.refusals import refuse_nul_escapes, refuse_secrets, refuse_tokens
from omni.plan.resolver.sources import Sources
from omni.spec.agent import AgentFile, BuiltinFile, FunctionFile, InheritFile, McpFile, TerminalFile, ToolsFile
from omni.spec.environment import braced
from omni.spec.place import Place
from omni.spec.shape import NAME

BUILTINS = ("web_fetch", "web_search", "sys_add_policy", "subagent", "vendor_fetch")
ONLY_IN_OMNIGENT = (
    "download_file",
    "export_agent",
    "list_comments",
    "list_files",
    "search_conversations",
    "sys_advise_models",
    "sys_list_models",
    "update_comment",
    "upload_file",
)
"""Builtins that work on Omnigent's own server. An agent can do less without them, so they are only warned of."""
SEARCH_NEEDS: dict[str | None, tuple[str, ...]] = {
    "google": ("api_key", "engine_id"),
    "searxng": ("base_url",),
    "nimble": ("api_key",),
    "perplexity": ("api_key",),
    "tavily": ("api_key",),
}
"""The keys that each search provider cannot do without."""
SUFFIXES = {"python": ".py", "typescript": ".ts"}
"""The folders of function tools under an image's `tools/`, each named after its language."""


@dataclass
class ToolCollector:
    """Collects one agent's tools, with the code behind them and the places where they are written."""

    sources: Sources
    os_env: OsEnv | None
    parent: "ToolCollector | None"
    tools: dict[str, Tool] = field(default_factory=dict)
    code: dict[str, dict[str, str]] = field(default_factory=dict)
    """The files that each tool needs, under `tool/NAME`. A helper module's are under its path."""
    origins: dict[str, Origin] = field(default_factory=dict)

    def collect(self, file: AgentFile, place: Place, image: str | None) -> None:
        """`image` is the agent's folder, or None for an agent that is only a file."""
        if file.tools:
            self._declared(file.tools, place / "tools")
        for name, terminal in file.terminals.items():
            self._terminal(name, terminal, place / "terminals" / name)
        if image is not None:
            for folder in self.sources.list(join(image, "tools")):
                self._tools_folder(folder)

    def _add(self, tool: Tool, at: Place, code: Mapping[str, str] = {}) -> None:
        key = f"tool/{tool.name}"
        first = self.origins.get(key)
        takes_an_os_name = tool.type == "function" and tool.callable and tool.name in OS_TOOLS
        if first:
            fix = f"The first is at {first.file}:{first.line}."
            self.sources.report(at.problem("duplicate-name", f"a second tool is called `{tool.name}`", fix))
        elif takes_an_os_name or not re.fullmatch(NAME, tool.name):
            fix = f"Use letters, digits, `_` and `-`, and none of omni's own names: {', '.join(OS_TOOLS)}."
            self.sources.report(at.problem("invalid-name", f"a tool cannot be called `{tool.name}`", fix))
        else:
            self.tools[tool.name] = tool
            self.origins[key] = origin(at)
            self.code[key] = dict(code)

    def _declared(self, tools: ToolsFile, place: Place) -> None:
        for key in ("retry", "timeout", "sandbox"):
            if place.has(key):
                message = f"Omnigent's `tools.{key}` has no effect in omni"
                self.sources.report((place / key).problem("unsupported-key", message, severity="warning"))

        for index, builtin in enumerate(tools.builtins):
            self._builtin(builtin.name, builtin, place / "builtins" / index)

        for name, tool in (tools.model_extra or {}).items():
            at = place / name
            if isinstance(tool, FunctionFile):
                self._function(name, tool, at)
            elif isinstance(tool, McpFile):
                self._mcp(name, tool, at)
            elif isinstance(tool, BuiltinFile):
                self._builtin(tool.name or name, tool, at)
            elif isinstance(tool, InheritFile):
                self._inherited(name, at)

    def _function(self, name: str, written: FunctionFile, at: Place) -> None:
        path, code = locate(self.sources, written.callable, dirname(at.file), at / "callable")
        tool = FunctionTool(
            name=name,
            file=path,
            callable=written.callable,
            description=written.description.strip(),
            parameters=written.parameters or written.input_schema,
        )
        self._add(tool, at, code)

    def _builtin(self, name: str, written: BuiltinFile, at: Place) -> None:
        refuse_secrets(self.sources, at)
        config = written.model_dump(exclude={"type", "name", "description"}, exclude_none=True)
        missing = [key for key in SEARCH_NEEDS.get(written.search_provider, ()) if not at.has(key)]
        if written.api_key:
            config["api_key"] = braced(written.api_key)

        if name in ONLY_IN_OMNIGENT:
            message = f"Omnigent's builtin `{name}` is not in omni, so it is not offered"
            self.sources.report(at.problem("unknown-tool", message, severity="warning"))
        elif name not in BUILTINS:
            fix = did_you_mean(name, BUILTINS) or f"There are {', '.join(BUILTINS)}."
            self.sources.report(at.problem("unknown-tool", f"no builtin tool `{name}`", fix))
        elif name != "web_search" and config:
            self.sources.report(at.problem("misplaced-key", f"`{min(config)}` is a setting of web_search"))
        elif missing:
            self.sources.report(at.problem("missing-key", f"`{written.search_provider}` needs `{missing[0]}`"))
        else:
            self._add(BuiltinTool(name=name, config=config), at)

    def _mcp(self, name: str, written: McpFile, at: Place) -> None:
        refuse_secrets(self.sources, at)
        cwd = self.os_env.cwd if self.os_env else "."
        code = launched(self.sources, (written.command, *written.args), cwd)
        self._add(written.server(name), at, code)

    def _inherited(self, name: str, at: Place) -> None:
        parent = self.parent
        if parent and name in parent.tools:
            self._add(parent.tools[name], at, parent.code[f"tool/{name}"])
        else:
            fix = "Only a sub-agent can inherit."
            if parent:
                fix = did_you_mean(name, parent.tools)
            self.sources.report(at.problem("unknown-tool", f"no parent's tool `{name}` to inherit", fix))

    def _terminal(self, name: str, written: TerminalFile, at: Place) -> None:
        """One whose `os_env` is the agent's, however that is spelled, has none of its own."""
        os_env = None
        if written.os_env and written.os_env.type != "inherit":
            os_env = written.os_env.os_env()
        if os_env == self.os_env:
            os_env = None
        self._add(Terminal.model_validate(vars(written) | {"name": name, "os_env": os_env}), at)

    def _tools_folder(self, folder: str) -> None:
        kind = basename(folder)
        if kind in SUFFIXES:
            for path in self.sources.list(folder):
                self._function_file(path, language=kind)
        elif kind == "mcp":
            for path in self.sources.list(folder):
                self._mcp_file(path)
        else:
            hint = did_you_mean(kind.lower(), [*SUFFIXES, "mcp"])
            if hint:
                message = "omni looks for no tools here"
                self.sources.report(Place(folder).problem("unused-file", message, hint, "warning"))

    def _function_file(self, path: str, language: str) -> None:
        name, suffix = splitext(basename(path))
        if suffix != SUFFIXES[language]:
            return
        if name.startswith("_"):
            self.code[path] = with_imports(self.sources, [path])
        elif not name.endswith(".d"):  # TypeScript's declarations define no tool.
            tool = FunctionTool.model_validate({"name": name, "language": language, "file": path})
            self._add(tool, Place(path), with_imports(self.sources, [path]))

    def _mcp_file(self, path: str) -> None:
        name, suffix = splitext(basename(path))
        if suffix not in layout.YAML:
            return
        document = read(self.sources, path, McpFile)
        if document:
            refuse_tokens(self.sources, path)
            refuse_nul_escapes(self.sources, document.place)
            self._mcp(document.content.name or name, document.content, document.place)
