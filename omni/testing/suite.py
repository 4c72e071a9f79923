"""Finds the tests of policy sets and agents, and runs them in a scratch folder."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from posixpath import dirname
from tempfile import TemporaryDirectory, mkdtemp

from omni.core.errors import Invalid, OmniError
from omni.core.plan import Plan
from omni.core.policy import named_rules
from omni.git import Checkout
from omni.plan.resolve import Overrides, Project
from omni.plan.resolver import documents, layout
from omni.plan.resolver import sets as resolve_sets
from omni.plan.validate import targets
from omni.sandbox.powers import confirmed, host_powers
from omni.spec.place import Place
from omni.spec.policy_set import PolicySetFile
from omni.spec.policy_tests import Scenario
from omni.spec.tree import Tree, WorkTree
from omni.testing.policies import run_policy_test
from omni.testing.report import Case
from omni.transcript.store import Store


@dataclass(frozen=True)
class _Test:
    """A test that has been found. `run` is given a scratch folder, and fills the case in."""

    case: Case
    run: Callable[[Path, Case], Coroutine[None, None, None]]


class Suite:
    """The tests under some paths. Raises `Invalid`, before anything runs, when a file there is not valid.

    What runs an agent is imported only for a scenario, so that the tests of policy sets start quickly.
    """

    def __init__(
        self, root: Path, paths: Sequence[Path], *, harness: str = "", trusted: bool = False, tree: Tree | None = None
    ) -> None:
        """`harness` overrides each scenario's. `trusted` confirms the agents' powers on this machine.

        `tree` stands in for the files on disk.
        """
        self._root = root
        self._harness = harness
        self._trusted = trusted
        self._project = Project(tree or WorkTree(root))
        self._sources = self._project.sources
        self._tests: list[_Test] = []
        self._rules: list[str] = []
        """Those of the sets under `paths`, as `set/id`."""

        problems = self._project.validate(paths)
        if any(problem.severity == "error" for problem in problems):
            raise Invalid(problems)

        for kind, path in dict.fromkeys(self._files(paths)):
            if kind == "policy set":
                self._add_set(path)
            elif kind == "scenario":
                self._add_scenario(path)

    def run(self, only: str = "") -> Iterator[Case]:
        """Run the tests that have `only` in their name, giving each as it finishes."""
        chosen = [test for test in self._tests if only.lower() in test.case.name.lower()]
        with TemporaryDirectory(prefix="omni-test-", ignore_cleanup_errors=True) as folder, asyncio.Runner() as loop:
            for test in chosen:
                case = test.case
                start = time.monotonic()
                try:
                    loop.run(test.run(Path(folder).resolve(), case))
                except (OmniError, OSError) as error:
                    case.fail(case.line, str(error))
                case.seconds = round(time.monotonic() - start, 3)
                yield case

    def unfired(self) -> list[str]:
        """The rules that no test has fired."""
        fired = {rule for test in self._tests for rule in test.case.fired}
        return [rule for rule in self._rules if rule not in fired]

    def _files(self, paths: Sequence[Path]) -> Iterator[tuple[str, str]]:
        """The kind and path of each file to look in. A scenario that is named stands for itself alone."""
        relative_paths = [self._sources.adopt(path) for path in paths] or [""]
        for path in relative_paths:
            found = list(targets(self._sources, path))
            if ("scenario", path) in found:
                yield "scenario", path
            else:
                yield from found

    def _add_set(self, path: str) -> None:
        loaded = resolve_sets.set_at(self._sources, path, "agent")
        found = documents.read(self._sources, path, PolicySetFile)
        assert loaded and found, "it was validated"
        file, file_place = found

        self._rules += [name for name, _ in named_rules([loaded.set])]
        for index, test in enumerate(file.tests):
            place = file_place / "tests" / index
            case = Case(self._sources.shown(path), place.line, test.name)
            self._tests.append(_Test(case, partial(run_policy_test, loaded, test, place)))

    def _add_scenario(self, path: str) -> None:
        found = documents.read(self._sources, path, Scenario)
        assert found, "it was validated"
        scenario, place = found

        case = Case(self._sources.shown(path), place.line, scenario.name or layout.default_name(path))
        run = self._replay if scenario.replay else self._play
        self._tests.append(_Test(case, partial(run, scenario, place)))

    async def _play(self, scenario: Scenario, place: Place, folder: Path, case: Case) -> None:
        from omni.testing.scenarios import run_scenario

        agent = layout.image_at(self._sources, dirname(dirname(place.file)))
        if not agent:
            raise OmniError("this scenario belongs to no agent", fix="Put it in tests/, beside a config.yaml.")

        plan = self._project.resolve(agent, Overrides(harness=self._harness or scenario.harness))
        for name, command in scenario.mcp.items():
            plan = _with_local_server(plan, name, command)
        self._require_confirmed_powers(plan)
        await run_scenario(plan.but(auth=None), scenario, place, Path(mkdtemp(dir=folder)), case)

    def _require_confirmed_powers(self, plan: Plan) -> None:
        powers = host_powers(plan.but(auth=None))
        if not powers or self._trusted:
            return
        checkout = Checkout.find(self._root)
        if not checkout or not confirmed(checkout, plan):
            message = f"{plan.name} takes powers on this machine: {'; '.join(powers)}"
            raise OmniError(message, fix="Pass --yes to allow it.")

    async def _replay(self, scenario: Scenario, place: Place, folder: Path, case: Case) -> None:
        from omni.replay.player import replay_session

        checkout = Checkout.require(self._root)
        transcript = self._find_transcript(scenario.replay, case, checkout)
        difference = await asyncio.to_thread(replay_session, checkout, transcript)
        if difference:
            case.fail((place / "replay").line, difference)

    def _find_transcript(self, reference: str, case: Case, checkout: Checkout) -> Path:
        """A path from the scenario's folder or from the root, or else a session's id."""
        for base in ((self._root / case.file).parent, self._root):
            if (base / reference).is_file():
                return base / reference
        return Store(checkout).find(reference)


def _with_local_server(plan: Plan, name: str, command: Sequence[str]) -> Plan:
    """The plan with one of its MCP servers replaced by a scenario's own program."""
    if not any(tool.type == "mcp" and tool.name == name for tool in plan.tools):
        raise OmniError(f"{plan.name} has no MCP server `{name}`")

    program, *arguments = command
    local = {"url": "", "headers": {}, "env": {}, "command": program, "args": tuple(arguments)}
    tools = [tool.but(**local) if tool.name == name else tool for tool in plan.tools]
    return plan.but(tools=tuple(tools))
