"""The neutral tool model: the only form in which rules, transcripts and scripts see a tool call."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from omni.core.model import Frozen, Json

ToolKind = Literal["shell", "read", "write", "fetch", "search", "delegate", "skill", "mcp", "function", "other"]

OS_TOOLS: Mapping[str, ToolKind] = {"shell": "shell", "read": "read", "write": "write", "edit": "write"}
"""Their arguments: shell(command, cwd?), read(path), write(path, content), edit(path, old, new)."""


PATCHED_FILE = re.compile(r"(?m)^[^\S\n]*+\*\*\* (?:(?:Add|Update|Delete) File|Move to):[^\S\n]*+(.*\S)")
"""In OpenAI's `apply_patch` format."""


def patched_files(patch: object) -> tuple[str, ...]:
    return tuple(PATCHED_FILE.findall(str(patch)))


class ToolCall(Frozen):
    kind: ToolKind
    name: str
    args: Json = {}
    paths: tuple[str, ...] = ()
    """The files that it names. Once judged they are resolved: relative inside the workspace, else absolute."""
    command: str = ""

    @classmethod
    def of(cls, name: str, args: Json, kind: ToolKind | None = None) -> "ToolCall":
        kind = kind or OS_TOOLS.get(name, "other")
        paths = (str(args["path"]),) if kind in ("read", "write") and args.get("path") else ()
        command = str(args.get("command", "")) if kind == "shell" else ""
        return cls(kind=kind, name=name, args=args, paths=paths, command=command)

    def summary(self) -> str:
        return self.command or " ".join(self.paths) or ", ".join(f"{k}={v}" for k, v in self.args.items())

    def __str__(self) -> str:
        return self.command or f"{self.name} {self.summary()}"


class ToolSpec(Frozen):
    """A tool that omni runs for the harness. An MCP tool is named `<server>__<tool>`."""

    name: str
    description: str
    parameters: Json
    kind: ToolKind = "function"


class ToolOutput(Frozen):
    text: str
    is_error: bool = False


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

    def is_unfinished(self, result: str) -> bool:
        return bool(self.unfinished and re.match(self.unfinished, result))

    def unwrap(self, output: ToolOutput) -> tuple[str, ToolOutput, str]:
        """A result as what comes before the command's own output, that output, and what comes after."""
        found = re.fullmatch(self.envelope, output.text, re.S) if self.envelope else None
        if not found:
            return "", output, ""
        inner = ToolOutput(text=found["text"], is_error=output.is_error or (found["code"] or "0") != "0")
        return output.text[: found.start("text")], inner, output.text[found.end("text") :]

    def own(self, name: str) -> str:
        """The name of omni's tool that the harness calls this; empty if it cannot be one."""
        if any(tool.vendor == name for tool in self.tools):
            return ""
        found = re.fullmatch(
            r"(?:\w*?omni[_-]+)(.+)" if self.prefix == "*" else f"{re.escape(self.prefix)}(?:__)?(.+)", name
        )
        return found[1] if found else ""

    def neutral(self, name: str, args: Json) -> ToolCall:
        tool = next((t for t in self.tools if t.vendor == name), None)
        if tool is None:
            return ToolCall(kind="other", name=self.own(name) or name, args=args)
        names = {theirs: ours for ours, theirs in tool.args.items()}
        # A stray argument under a neutral name must not stand in for the one that the vendor will use.
        kept = {k: v for k, v in tool.unpack(args).items() if k in names or k not in (*tool.args, "cwd")}
        call = ToolCall.of(tool.neutral, {names.get(k, k): v for k, v in kept.items()}, tool.kind)
        return call.but(paths=tool.paths(args)) if tool.paths else call

    def vendor(self, call: ToolCall, offered: Collection[str] = ()) -> tuple[str, Json]:
        """The vendor's name and arguments for a call, by preference as one of the `offered` tools."""
        matches = [t for t in self.tools if t.neutral == call.name]
        if not matches:
            names = (name for name in offered if call.name in (name, self.own(name)))
            return next(names, self.prefix.strip("*") + call.name), call.args
        tool = next((t for t in matches if t.vendor in offered), matches[0])
        return tool.vendor, tool.pack(tool.defaults | {tool.args.get(k, k): v for k, v in call.args.items()})
