"""`omni harnesses`."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table
from rich.text import Text

from omni.cli.output.common import FormatOption, console, note, print_json
from omni.core.acp_agent import AcpAgent
from omni.core.errors import FAILED, OmniError
from omni.core.harness import Harness
from omni.core.text import one_line
from omni.git import Checkout
from omni.harnesses import registry
from omni.plan.resolve import Project
from omni.spec.tree import WorkTree

if TYPE_CHECKING:
    from omni.testing.parity import Parity

PARITY = "the bare program's prompt and tools"
_HEADINGS = {
    "streaming": "stream",
    "interrupt": "interrupt",
    "queued_input": "queue",
    "seeding": "seeding",
    "phases": "phases",
    "cost": "cost",
    "images": "images",
    "subagents": "subagents",
    "terminal": "TUI",
}
"""For each capability that the table shows."""


@dataclass
class _Row:
    """What is known of one harness."""

    harness: Harness
    missing: str
    """What to install; empty if it is installed."""
    checks: dict[str, bool] | None = None
    parity: "Parity | None" = None
    """None where it has no bare program."""
    error: str = ""
    """Why it could not be checked."""

    @property
    def problem(self) -> str:
        failed = [claim for claim, held in (self.checks or {}).items() if not held]
        if failed:
            return f"these do not hold: {'; '.join(failed)}"
        return self.error

    def as_json(self) -> dict[str, object]:
        fields: dict[str, object] = {
            "name": self.harness.name,
            "default_model": self.harness.default_model,
            "missing": self.missing,
            "capabilities": self.harness.capabilities.model_dump(),
        }
        if self.checks is not None:
            fields["checks"] = self.checks
        if self.parity:
            fields["differences"] = vars(self.parity)
        if self.error:
            fields["error"] = self.error
        return fields


def command(
    names: Annotated[list[str] | None, typer.Argument(metavar="HARNESS", help="Only these.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Prove each claim with real turns. Needs no key.")] = False,
    model: Annotated[str, typer.Option(metavar="M", help="With --check: the model to pose as.")] = "",
    format: FormatOption = "text",
) -> None:
    """--check runs each installed harness in the sandbox against the scripted model, and fails if a claim does not
    hold. It also compares what the model receives with what the bare program sends. A harness that is named must
    be installed.
    """
    rows = [_describe(name) for name in names or registry.names()]
    for row in rows:
        can_be_checked = row.harness.capabilities.cost and not row.missing
        if check and (names or can_be_checked):
            _check(row, model)

    if format == "json":
        print_json({"harnesses": [row.as_json() for row in rows]})
    else:
        _print_table(rows)
        _print_remarks(rows)
    if any(row.problem for row in rows):
        raise typer.Exit(FAILED)


def _configured(name: str) -> AcpAgent | None:
    """The ACP agent that omni.yaml gives this name, unless that is a harness's own."""
    if name in registry.names():
        return None
    checkout = Checkout.find(Path.cwd())
    root = checkout.root if checkout else Path.cwd()
    return Project(WorkTree(root)).acp(name)


def _describe(name: str) -> _Row:
    harness = registry.get(name, _configured(name))
    try:
        harness.locate()
    except OmniError as error:
        return _Row(harness, missing=str(error))
    return _Row(harness, missing="")


def _check(row: _Row, model: str) -> None:
    from omni.testing import conformance, parity

    name = row.harness.name
    note(f"Checking {name}…")
    try:
        row.checks = asyncio.run(conformance.check(name, model, _configured(name)))
        if row.harness.bare:
            row.parity = asyncio.run(parity.check(row.harness, model or row.harness.default_model))
            row.checks[PARITY] = not row.parity.unexplained
    except OmniError as error:
        row.error = str(error)


def _print_table(rows: list[_Row]) -> None:
    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("harness", no_wrap=True)
    for heading in _HEADINGS.values():
        table.add_column(heading, no_wrap=heading == "phases")

    for row in rows:
        cells = [_cell(getattr(row.harness.capabilities, capability)) for capability in _HEADINGS]
        table.add_row(row.harness.name, *cells, style="dim" if row.missing else "")
    console().print(table)


def _cell(claim: bool | str | tuple[str, ...]) -> str:
    if isinstance(claim, tuple):
        return f"{len(claim)} of 6"
    if isinstance(claim, bool):
        return "yes" if claim else "no"
    return claim


def _print_remarks(rows: list[_Row]) -> None:
    for row in rows:
        name = row.harness.name
        if row.problem:
            console().print(Text(f"✗ {name}: {row.problem}", "red"), soft_wrap=True)
        elif row.checks is not None:
            console().print(Text(f"✓ {name}: all {len(row.checks)} checks hold", "green"))
        elif row.missing:
            console().print(Text(f"{name}: {row.missing}", "dim"), soft_wrap=True)
        if row.parity:
            _print_differences(row.parity)


def _print_differences(parity: "Parity") -> None:
    """`-` is what only the bare program sends, `+` what only omni sends, and `~` what they send differently."""
    for reason, differences in parity.explained.items():
        shown = dict.fromkeys(map(_in_short, differences))
        console().print(Text(f"    {' '.join(shown)}: {reason}", "dim"), soft_wrap=True)
    for line in parity.unexplained:
        console().print(Text(f"    {one_line(line, 110)}", "red"), soft_wrap=True)


def _in_short(difference: str) -> str:
    """A tool's or a setting's name, or just `text`, after the sign."""
    kind, _, name = difference[1:].partition(" ")
    if kind == "text":
        return difference[0] + kind
    return difference[0] + name
