"""What can be told about rules before they run. Offline, and running none of the repository's code."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

from pydantic import ValidationError

from omni.core.errors import did_you_mean
from omni.core.plan import Plan
from omni.core.policy import Label, Phase, PolicySet, Rule
from omni.core.tools import ToolKind
from omni.policy import patterns
from omni.policy.builtins import registry
from omni.policy.builtins.registry import builtin_name
from omni.policy.cel.syntax import CelError, Node, parse
from omni.policy.cel.typecheck import BOOL, DOUBLE, DYN, INT, MAP, STRING, Checker, Type, comparable, type_of
from omni.policy.rules import PHASES, phases_of, updates_of

if TYPE_CHECKING:
    from omni.core.harness import Capabilities

type Finding = tuple[str, str, str, str]
"""Key, code, message and fix."""

_WARNINGS = {"cel-unguarded"}
_TEXTS = Type("list", STRING)
_TOKENS = [f"{kind}_tokens" for kind in ("input", "output", "cache_read", "cache_write", "total")]
_USAGE = Type("map", fields=dict.fromkeys(_TOKENS, INT) | {"cost_usd": DOUBLE, "total_cost_usd": DOUBLE})
_TOOL = {"kind": Type("string", choices=get_args(ToolKind)), "name": STRING, "args": MAP, "paths": _TEXTS}
_ON_TOOLS: tuple[Phase, ...] = ("tool_call", "tool_result")
_VARIABLES: dict[str, tuple[Type, tuple[Phase, ...]]] = {
    "tool": (Type("map", fields={**_TOOL, "command": STRING}), _ON_TOOLS),
    "commands": (Type("list", Type("map", fields={"program": STRING, "args": _TEXTS})), _ON_TOOLS),
    "runs": (Type("function"), _ON_TOOLS),
    "text": (STRING, ("request", "llm_request", "llm_response", "response")),
    "result": (STRING, ("tool_result",)),
    "is_error": (BOOL, ("tool_result",)),
    "usage": (_USAGE, PHASES),
    **dict.fromkeys(("model", "harness", "actor"), (STRING, PHASES)),
}
_CONTEXT = {"actor": Type("map", fields={"run_as": STRING}), "usage": _USAGE, "subtree_usage": _USAGE, "labels": MAP}
_EVENT = dict.fromkeys(("target", "data", "request_data"), DYN) | {
    "type": Type("string", choices=PHASES),
    "session_state": MAP,
    "context": Type("map", fields={**_CONTEXT, "model": STRING, "harness": STRING}),
}


@dataclass(frozen=True, slots=True)
class Problem:
    rule_id: str
    """Empty for the set as a whole; `set/id` from `check_plan`."""
    key: str
    """The rule's key as a policy set spells it: `when`, `use`, `with`, or `with.<parameter>`."""
    code: str
    message: str
    fix: str = ""
    severity: Literal["error", "warning"] = "error"


def check_set(policy_set: PolicySet, labels: Mapping[str, Label]) -> list[Problem]:
    """`labels` are those that the agent and its other sets declare."""
    labels = {**policy_set.labels, **labels}
    found = [("", finding) for finding in _labels(policy_set.labels)]
    for rule_id, count in Counter(rule.id for rule in policy_set.rules).items():
        if count > 1:
            found.append((rule_id, ("id", "rule-duplicate", f"{count} rules are called `{rule_id}`", "Rename one.")))
    for rule in policy_set.rules:
        checks = [_shape(rule), _builtin(rule), _when(rule, policy_set, labels), _updates(rule, policy_set.state)]
        found += [(rule.id, f) for check in (*checks, _label_use(rule, policy_set, labels)) for f in check]
    return [Problem(rule, *f, "warning" if f[1] in _WARNINGS else "error") for rule, f in dict.fromkeys(found)]


def check_plan(plan: Plan, capabilities: "Capabilities") -> list[Problem]:
    """The rules that the plan's harness cannot enforce."""
    problems = []
    for policy_set in plan.policy_sets:
        needs = [(rule.id, phases_of(rule), _priced(rule)) for rule in policy_set.rules]
        for rule_id, phases, priced in needs + [("default", ("tool_call",), False)] * (policy_set.default != "allow"):
            lacks = [f"has no `{phase}` phase" for phase in phases if phase not in capabilities.phases]
            if lacks := ["cannot report cost"] * (priced and not capabilities.cost) + lacks:
                name = f"{policy_set.name}/{rule_id}"
                message = f"harness {plan.harness} cannot enforce rule {name}: it {lacks[0]}"
                fix = "Choose another harness, or change the rule."
                problems.append(Problem(name, "on", "unenforceable", message, fix))
    return problems


def needs_price(plan: Plan) -> bool:
    return any(_priced(rule) for policy_set in plan.policy_sets for rule in policy_set.rules)


def _priced(rule: Rule) -> bool:
    if builtin_name(rule.use) and registry.load(rule.use).priced:
        return True
    return "cost_usd" in f"{rule.when} {(rule.params or {}).get('expression', '')}"


def _labels(labels: Mapping[str, Label]) -> Iterator[Finding]:
    for name, label in labels.items():
        if label.monotonic and not label.values:
            yield "labels", "label", f"label `{name}` is monotonic but has no order", "List its `values`."
        if label.values and label.initial and label.initial not in label.values:
            yield "labels", "label", f"label `{name}` starts as `{label.initial}`, which is not in its `values`", ""


def _shape(rule: Rule) -> Iterator[Finding]:
    effects = [
        key for key in ("verdict", "set", "increment", "append", "delete", "labels", "redact") if getattr(rule, key)
    ]
    if rule.use and rule.handler:
        yield "handler", "rule-shape", "a rule has `use` or `handler`, not both", ""
    if rule.use or rule.handler:
        for key in effects:
            yield key, "rule-shape", f"`{key}` does not go with `use` or `handler`", "Give it a rule of its own."
        return
    if not rule.on:
        yield "id", "rule-shape", f"rule `{rule.id}` has no `on`", f"Name its phases: {', '.join(PHASES)}."
    if rule.params is not None:
        yield "with", "rule-shape", "`with` needs `use` or `handler`", ""
    if not effects:
        yield "id", "rule-shape", f"rule `{rule.id}` does nothing", "Give it a `verdict`, an update or `redact`."
    for redaction in rule.redact:
        try:
            patterns.compiled(redaction.pattern)
        except ValueError as error:
            yield "redact", "regex", str(error), "Patterns are RE2: no look-around or back-references."


def _builtin(rule: Rule) -> Iterator[Finding]:
    if not rule.use:
        return
    if not (name := builtin_name(rule.use)):
        fix = did_you_mean(rule.use.rpartition(".")[2], registry.NAMES) or "`omni policies` lists them."
        yield "use", "unknown-builtin", f"no builtin policy `{rule.use}`", fix
        return
    found = registry.load(name)
    if rule.on and not set(rule.on) & ({*found.phases, *found.optional} - set(found.quiet)):
        fix = f"Leave `on` out: it works in {', '.join(found.phases)}."
        yield "on", "rule-shape", f"`{name}` does nothing in {', '.join(rule.on)}", fix
    if name == "enforce_sandbox" and (rule.when or rule.condition):
        yield "use", "rule-shape", "`enforce_sandbox` acts before the session, so it takes no `when` or `condition`", ""
    try:
        found.params.model_validate(rule.params or {})
    except ValidationError as error:
        for item in error.errors():
            param = str(item["loc"][0]) if item["loc"] else ""
            message, fix = f"`{param or name}`: {item['msg'].removeprefix('Value error, ')}", ""
            if item["type"] == "extra_forbidden":
                known = found.params.model_fields
                message = f"`{name}` has no parameter `{param}`"
                fix = did_you_mean(param, known) or f"It takes {', '.join(known) or 'none'}."
            elif item["type"] == "missing":
                message, fix = f"`{name}` needs `{param}`", "Give it under `with`."
            yield f"with.{param}".rstrip("."), "builtin-parameter", message, fix
        return
    if name == "cel_policy":
        checker = Checker({"event": Type("map", fields=_EVENT)})
        yield from _cel("with.expression", (rule.params or {})["expression"], checker, "map")


def _when(rule: Rule, policy_set: PolicySet, labels: Mapping[str, Label]) -> Iterator[Finding]:
    if not rule.when:
        return
    phases = phases_of(rule) if rule.on or rule.handler or builtin_name(rule.use) else ()
    variables = {
        "state": Type("map", fields={key: type_of(value) for key, value in policy_set.state.items()}),
        "labels": Type("map", fields={name: _label_type(label) for name, label in labels.items()}),
    }
    elsewhere = {}
    for name, (kind, present) in _VARIABLES.items():
        if lacking := [phase for phase in phases if phase not in present]:
            elsewhere[name] = f"phase {lacking[0]} has no `{name}`, which is in {', '.join(present)}"
        else:
            variables[name] = kind
    yield from _cel("when", rule.when, Checker(variables, elsewhere), "bool")


def _label_type(label: Label) -> Type:
    return Type("string", choices=tuple(dict.fromkeys((*label.values, label.initial))) if label.values else ())


def _cel(key: str, source: str, checker: Checker, result: str) -> Iterator[Finding]:
    try:
        tree: Node = parse(source)
    except CelError as error:
        yield key, "cel-syntax", str(error), error.fix
        return
    checker.expect(tree, result, "the expression")
    yield from ((key, *problem) for problem in checker.problems)


def _updates(rule: Rule, state: Mapping[str, object]) -> Iterator[Finding]:
    for update in updates_of(rule):
        op, key = update.op, update.key
        if op == "label":
            continue
        if key not in state:
            fix = did_you_mean(key, state) or "Give it a first value under the set's `state`."
            yield op, "state", f"state `{key}` is not declared", fix
            continue
        held = type_of(state[key])
        given = {"set": type_of(update.value), "increment": INT, "append": Type("list")}.get(op, DYN)
        if not comparable(held, given):
            yield op, "state", f"state `{key}` is a {held.name}, and `{op}` here needs a {given.name}", ""


def _label_use(rule: Rule, policy_set: PolicySet, labels: Mapping[str, Label]) -> Iterator[Finding]:
    """As in Omnigent, a label need not be declared. But a condition on one that nothing sets is a slip."""
    uses = [("condition", name, value) for name, wanted in rule.condition.items() for value in wanted]
    uses += [("labels", name, value) for name, value in _labels_set(rule).items()]
    for key, name, value in uses:
        if name in labels:
            choices = _label_type(labels[name]).choices
            if choices and value not in choices:
                fix = f"Its values are {', '.join(labels[name].values)}."
                yield key, "label", f"label `{name}` is never `{value}`", fix
        elif key == "condition" and not any(_may_set(other, name) for other in policy_set.rules):
            fix = did_you_mean(name, labels) or "Declare it under `labels`."
            yield key, "label", f"label `{name}` is not declared, and no rule here sets it", fix


def _labels_set(rule: Rule) -> Mapping[str, str]:
    fixed = (rule.params or {}).get("set_labels") if rule.use else None
    return fixed if isinstance(fixed, dict) else rule.labels


def _may_set(rule: Rule, name: str) -> bool:
    if rule.handler or builtin_name(rule.use) == "cel_policy":
        return rule.may_set_labels is None or name in rule.may_set_labels
    return name in _labels_set(rule)
