"""Script files: the answers of a scripted model."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from omni.core.errors import OmniError
from omni.core.llm import Usage
from omni.core.model import Json
from omni.core.script import ModelScript, Step
from omni.core.tools import ToolCall
from omni.spec import yaml
from omni.spec.fitting import require
from omni.spec.place import Place
from omni.spec.shape import FileModel, ScalarText, shorthand
from omni.spec.tree import MAX_BYTES, decode

MAX_SCRIPT_BYTES = 16 * MAX_BYTES


class Shell(FileModel):
    """A call of the shell tool."""

    command: ScalarText
    cwd: str | None = None


class Read(FileModel):
    """A call of the tool that reads a file."""

    path: str


class Write(Read):
    """A call of the tool that writes a whole file."""

    content: ScalarText


class Edit(Read):
    """A call of the tool that replaces text in a file."""

    old: ScalarText
    new: ScalarText


_ShellOrCommand = Annotated[Shell, BeforeValidator(shorthand("command"), json_schema_input_type=str | Shell)]
_ReadOrPath = Annotated[Read, BeforeValidator(shorthand("path"), json_schema_input_type=str | Read)]


class CallFile(FileModel):
    """One tool call."""

    shell: _ShellOrCommand | None = None
    read: _ReadOrPath | None = None
    write: Write | None = None
    edit: Edit | None = None
    call: str = ""
    """Any other tool, by name."""
    args: Json = {}

    @model_validator(mode="after")
    def _one_call(self) -> Self:
        if self.args and not self.call:
            raise ValueError("`args` goes with `call`")
        if len(self.own_calls()) > 1:
            raise ValueError("a step makes one call. Give each a step, or list calls made at once under `calls`")
        return self

    def own_calls(self) -> list[ToolCall]:
        """None or one, once it is validated."""
        os_tools = {"shell": self.shell, "read": self.read, "write": self.write, "edit": self.edit}
        calls = []
        for name, args in os_tools.items():
            if args:
                calls.append(ToolCall.of(name, args.model_dump(exclude_none=True)))
        if self.call:
            calls.append(ToolCall.of(self.call, self.args))
        return calls


class StepFile(CallFile):
    """One response of the model. With no call it ends the turn."""

    say: ScalarText = ""
    think: str = ""
    calls: tuple[CallFile, ...] = ()
    """Calls made at once."""
    usage: Usage | None = None
    delay: float = Field(0, ge=0)
    """Seconds before the answer."""

    def step(self) -> Step:
        calls = tuple(call for part in (self, *self.calls) for call in part.own_calls())
        return Step(
            say=self.say,
            think=self.think,
            calls=calls,
            usage=self.usage,
            delay=self.delay,
        )


def _steps_alone(value: Any) -> Any:
    if isinstance(value, list):
        return {"steps": value}
    return value


class ScriptFile(FileModel):
    """What a scripted model answers, in order."""

    steps: tuple[StepFile, ...]
    agents: dict[str, "ScriptFile"] = {}
    """A script for each sub-agent, by name."""
    subagent: tuple[StepFile, ...] = ()
    """The steps of the vendor's own sub-agents."""
    policy: tuple[str, ...] = ()
    """Answers for rules that ask a model."""

    _accept_steps_alone = model_validator(mode="before")(_steps_alone)

    def script(self) -> ModelScript:
        return ModelScript(
            steps=tuple(step.step() for step in self.steps),
            agents={name: script.script() for name, script in self.agents.items()},
            subagent=tuple(step.step() for step in self.subagent),
            policy=self.policy,
        )


def parse_script(data: Any, file: str = "script") -> ModelScript:
    """From plain values: a mapping with `steps`, or the steps alone. Raises `Invalid`."""
    return require(ScriptFile, Place(file, data, line=0)).script()


def load_script(path: Path | str) -> ModelScript:
    """From a file. Raises `Invalid`."""
    name = str(path)
    if not Path(path).exists():
        raise OmniError("no such script", file=name)
    with open(path, "rb") as file:
        data = file.read(MAX_SCRIPT_BYTES + 1)
    if len(data) > MAX_SCRIPT_BYTES:
        raise OmniError(f"this script is over the limit of {MAX_SCRIPT_BYTES:,} bytes", file=name)

    place = yaml.load(decode(data, name), name)
    return require(ScriptFile, place).script()
