"""The neutral tool model: the only form in which rules, transcripts and scripts see a tool call."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from omni.core.images import Image
from omni.core.model import Frozen, Json

ToolKind = Literal["shell", "read", "write", "fetch", "search", "delegate", "skill", "mcp", "function", "other"]

OS_TOOLS: Mapping[str, ToolKind] = {"shell": "shell", "read": "read", "write": "write", "edit": "write"}
"""Their arguments: shell(command, cwd?, background?), read(path), write(path, content), edit(path, old, new)."""
SEARCH_TOOLS = ("glob", "grep")
"""Their arguments are `pattern` and `path`, which is the working directory by default."""

PATCHED_FILE = re.compile(r"(?m)^[^\S\n]*+\*\*\* (?:(?:Add|Update|Delete) File|Move to):[^\S\n]*+(.*\S)")
"""In OpenAI's `apply_patch` format."""


def patched_files(patch: object) -> tuple[str, ...]:
    return tuple(PATCHED_FILE.findall(str(patch)))


class ToolCall(Frozen):
    """One call of a tool, in names that are the same on every harness."""

    kind: ToolKind
    name: str
    args: Json = {}
    paths: tuple[str, ...] = ()
    """The files that it names. Once judged they are resolved: relative inside the workspace, else absolute."""
    command: str = ""

    @classmethod
    def of(cls, name: str, args: Json, kind: ToolKind | None = None) -> "ToolCall":
        """A call whose paths and command, and by default its kind, are told from its name and arguments."""
        kind = kind or OS_TOOLS.get(name, "other")
        command = ""
        paths: tuple[str, ...] = ()
        if kind == "shell":
            command = str(args.get("command", ""))
        elif kind in ("read", "write") and args.get("path"):
            paths = (str(args["path"]),)
        elif kind == "read" and name in SEARCH_TOOLS:
            paths = (".",)
        return cls(kind=kind, name=name, args=args, paths=paths, command=command)

    def summary(self) -> str:
        """Its command, or its paths, or else all its arguments."""
        subject = self.command or " ".join(self.paths)
        return subject or ", ".join(f"{name}={value}" for name, value in self.args.items())

    def __str__(self) -> str:
        return self.command or f"{self.name} {self.summary()}"


class ToolSpec(Frozen):
    """A tool that omni runs for the harness. An MCP tool is named `<server>__<tool>`."""

    name: str
    description: str
    parameters: Json
    kind: ToolKind = "function"


class ToolOutput(Frozen):
    """What a tool gives back to the model."""

    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    """The text has each one's mark. They reach the model through the gateway, and the harness never has them."""


@dataclass(frozen=True)
class VendorTool:
    """How a vendor spells one neutral tool."""

    vendor: str
    neutral: str
    kind: ToolKind
    args: Mapping[str, str] = field(default_factory=dict)
    """Neutral argument name to the vendor's. Others keep their names."""
    defaults: Json = field(default_factory=dict)
    """Arguments that the vendor requires and the neutral tool lacks."""
    paths: Callable[[Json], tuple[str, ...]] | None = None
    """Finds the files in the vendor's arguments, where they are not one `path`."""
    unpack: Callable[[Json], Json] = dict
    pack: Callable[[Json], Json] = dict
    """From the vendor's arguments and back to them, where they differ in more than their names."""
    command: Callable[[Json], list[str]] | None = None
    """Makes a program's arguments from the neutral ones. omni runs that where the harness cannot make a held call."""


class Unwrapped(NamedTuple):
    """A command's own output, and the text that a harness put round it."""

    before: str
    output: ToolOutput
    after: str


@dataclass(frozen=True)
class Dialect:
    """Translates tool calls between one harness and the neutral model."""

    tools: tuple[VendorTool, ...]
    prefix: str = ""
    """What the harness puts before the name of a tool that omni runs; `*` for anything that ends in `omni_`."""
    envelope: str = ""
    """A pattern for what the harness wraps a command's output in, with the groups `text` and `code`."""
    unfinished: str = ""
    """A pattern for the start of a result that the harness gives while the command still runs."""
    notification: str = ""
    """A pattern for the output of a call of `notifier`, which the harness passes on in messages of its own."""
    notifier: str = "monitor"
    stops_at_unknown_tools: bool = False
    """It gives up on calls of tools that it lacks. For a refused call it gets a command that does nothing."""
    absolute_paths: bool = False
    """Its file tools refuse a relative path, so one is made absolute before its verdict at the gateway."""
    changes_only_read_files: bool = False
    """Its tools refuse to change a file that the same process has not read."""

    def has(self, neutral_name: str) -> bool:
        """Whether the vendor has a tool of its own for this."""
        return any(tool.neutral == neutral_name for tool in self.tools)

    def takes(self, neutral_name: str, argument: str) -> bool:
        """Whether the vendor's tool has a counterpart of an optional argument."""
        return any(tool.neutral == neutral_name and argument in tool.args for tool in self.tools)

    def command_for(self, neutral_name: str) -> Callable[[Json], list[str]] | None:
        """The tool's `VendorTool.command`, if it has one."""
        for tool in self.tools:
            if tool.neutral == neutral_name:
                return tool.command
        return None

    def is_unfinished(self, result: str) -> bool:
        return bool(self.unfinished and re.match(self.unfinished, result))

    def unwrap(self, output: ToolOutput) -> Unwrapped:
        found = re.fullmatch(self.envelope, output.text, re.S) if self.envelope else None
        if not found:
            return Unwrapped("", output, "")

        failed = (found["code"] or "0") != "0"
        inner = ToolOutput(text=found["text"], is_error=output.is_error or failed)
        start, end = found.span("text")
        return Unwrapped(output.text[:start], inner, output.text[end:])

    def own(self, name: str) -> str:
        """The name of omni's tool that the harness calls this; empty if it cannot be one."""
        if self._vendor_tool(name):
            return ""
        if self.prefix == "*":
            prefix = r"\w*?omni[_-]+"
        else:
            prefix = f"{re.escape(self.prefix)}(?:__)?"
        found = re.fullmatch(f"{prefix}(.+)", name)
        if found:
            return found[1]
        return ""

    def neutral(self, name: str, args: Json) -> ToolCall:
        """A vendor's call in the neutral model."""
        tool = self._vendor_tool(name)
        if tool is None:
            return ToolCall(kind="other", name=self.own(name) or name, args=args)

        neutral_names = {theirs: ours for ours, theirs in tool.args.items()}
        neutral_args = {}
        for key, value in tool.unpack(args).items():
            if key in neutral_names:
                neutral_args[neutral_names[key]] = value
            elif key not in tool.args and key != "cwd":
                # A stray argument under a neutral name must not stand in for the one that the vendor will use.
                neutral_args[key] = value

        call = ToolCall.of(tool.neutral, neutral_args, tool.kind)
        if tool.paths:
            return call.but(paths=tool.paths(args))
        return call

    def vendor(self, call: ToolCall, offered: Collection[str] = ()) -> tuple[str, Json]:
        """The vendor's name and arguments for a call, by preference as one of the `offered` tools."""
        matches = [tool for tool in self.tools if tool.neutral == call.name]
        if not matches:
            return self._offered_name(call.name, offered), call.args

        preferred = [tool for tool in matches if tool.vendor in offered] or matches
        tool = preferred[0]
        args = {tool.args.get(key, key): value for key, value in call.args.items()}
        return tool.vendor, tool.pack(tool.defaults | args)

    def _vendor_tool(self, name: str) -> VendorTool | None:
        for tool in self.tools:
            if tool.vendor == name:
                return tool
        return None

    def _offered_name(self, own_name: str, offered: Collection[str]) -> str:
        """What the harness calls a tool that omni runs."""
        for name in offered:
            if own_name in (name, self.own(name)):
                return name
        return self.prefix.strip("*") + own_name
