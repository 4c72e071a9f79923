"""The effect of each kind of change, from two plans."""

import pytest

from omni.core.acp_agent import AcpAgent
from omni.core.egress import EgressRule
from omni.core.plan import (
    BuiltinTool,
    Credential,
    Delegation,
    FunctionTool,
    McpServer,
    ModelAuth,
    OsEnv,
    Plan,
    Price,
    SandboxSpec,
    SecretSource,
    Skill,
    Terminal,
)
from omni.core.policy import Label, PolicySet, Redaction, Rule
from omni.plan.diff.effects import combine
from omni.plan.diff.plans import COMPARERS, SETTINGS, compare

AGENT = Plan(name="fixer", harness="claude-sdk", model="claude-sonnet-4-6")
TOKEN, OTHER = (SecretSource(kind="env", value=name) for name in ("GITHUB_TOKEN", "ADMIN_TOKEN"))
BEARER = Credential(type="https_bearer", targets=("api.github.com",), source=TOKEN)
PUSH = Rule(id="push", on=("tool_call",), when='runs("git push")', verdict="deny")
TAINT = Rule(id="taint", on=("tool_call",), when='runs("npm i")', set={"dirty": True})
CLEAN = Rule(id="clean", on=("tool_call",), when='runs("make")', set={"dirty": False})
GUARD = PUSH.but(id="guard", when='state.dirty && runs("git push")')
DISTRUSTED = PUSH.but(condition={"trust": ("low",)})
DISTRUST = TAINT.but(set={}, labels={"trust": "low"})
LS = Rule(id="ls", on=("tool_call",), when='runs("ls")', verdict="allow")
BUDGET = Rule(id="budget", use="cost_budget", params={"max_cost_usd": 5})
HANDLER = Rule(id="code", handler="checks.judge", handler_file="checks.py")
COUNT = FunctionTool(name="count", file="count.py")
MCP = McpServer(name="docs", url="https://docs.example.com", tools=("search",))
SKILL = Skill(name="release", description="Release.", body="Tag it.", files=("s/notes.md", "s/run.sh"))


def box(*egress, **spec):
    return {"os_env": OsEnv(sandbox=SandboxSpec(egress_rules=tuple(map(EgressRule.parse, egress)), **spec))}


def rules(*listed, **settings):
    return {"policy_sets": (PolicySet(name="p", rules=listed, **{"state": {"dirty": False}} | settings),)}


def child(**settings):
    return {"agents": (AGENT.but(name="worker", **settings),)}


def terms(**settings):
    return child(delegation=Delegation(**settings))


def price(dollars, **cache):
    return {"prices": {"m": Price(input=dollars, output=10, **cache)}}


def effect(before, after):
    return combine(change.effect for change in compare(AGENT.but(**before), AGENT.but(**after)))


# In each of these the second may do more than the first, and the first no more than the second.
ORDERED = {
    "shell and files": ({}, box()),
    "an egress rule": (box(), box("GET a.example.com")),
    "a wider glob": (box("GET a.example.com/repos/**"), box("GET a.example.com/**")),
    "another method": (box("GET a.example.com"), box("GET,POST a.example.com")),
    "a wildcard host": (box("GET a.example.com"), box("GET *.example.com")),
    "an open network": (box(), box(allow_network=True)),
    "the last egress rule beside allow_network": (box("GET a.io", allow_network=True), box(allow_network=True)),
    "no sandbox": (box(), box(type="none")),
    "a wider write path": (box(write_paths=("src",)), box()),
    "a protected path inside the workspace": (box(), box(write_paths=(".", "policies"))),
    "workflows inside .github": (box(write_paths=(".github",)), box(write_paths=(".github", ".github/workflows"))),
    "a hidden file inside the workspace": (box(read_paths=(".",)), box(read_paths=(".", ".env"))),
    "a login in a readable folder": (box(read_paths=("~",)), box(read_paths=("~", "~/aws/credentials"))),
    "a variable": (box(), box(env_passthrough=("AWS_PROFILE",))),
    "a credential": (box(), box(credentials=(BEARER,))),
    "a credential's target": (
        box(credentials=(BEARER,)),
        box(credentials=(BEARER.but(targets=("api.github.com", "x.io")),)),
    ),
    "a tool": ({}, {"tools": (BuiltinTool(name="web_fetch"),)}),
    "an MCP server on a private network": ({"tools": (MCP,)}, {"tools": (MCP.but(allow_private_network=True),)}),
    "an MCP filter": ({"tools": (MCP,)}, {"tools": (MCP.but(tools=None),)}),
    "a terminal's sandbox": (
        box() | {"tools": (Terminal(name="t"),)},
        box() | {"tools": (Terminal(name="t", **box(allow_network=True)),)},
    ),
    "a skill": ({}, {"skills": (SKILL,)}),
    "a sub-agent": ({}, child()),
    "a sub-agent's network": (child(**box()), child(**box("GET a.io"))),
    "a sub-agent's rule": (child(**rules(PUSH)), child(**rules())),
    "a grandchild's tool": (child(**child()), child(**child(tools=(MCP,)))),
    "history for a sub-agent": (terms(), terms(pass_history=True)),
    "more sessions": (terms(max_sessions=2), terms()),
    "a reviewer that may write": (terms(review_only=True), terms()),
    "another harness for a sub-agent": (
        child(allowed_harnesses=("pi",)),
        child(allowed_harnesses=("codex", "pi")),
    ),
    "a longer wait for approval": ({}, {"ask_timeout": 900}),
    "longer answers": ({"max_output_tokens": 10}, {"max_output_tokens": 20}),
    "a lower price": (price(3), price(1)),
    "a lower price for cache reads": (price(3), price(3, cache_read=0)),
    "a removed rule": (rules(PUSH), rules()),
    "a removed set": (rules(TAINT, GUARD), {}),
    "a removed read-only rule": (rules(Rule(id="ro", use="read_only_os")), rules()),
    "a milder verdict": (rules(PUSH), rules(PUSH.but(verdict="ask"))),
    "fewer phases": (rules(PUSH.but(on=("tool_call", "tool_result"))), rules(PUSH)),
    "a narrower expression": (rules(PUSH), rules(PUSH.but(when='runs("git push -f")'))),
    "a rule that resets state": (rules(TAINT, GUARD), rules(TAINT, GUARD, CLEAN)),
    "a changed update": (rules(TAINT, GUARD), rules(TAINT.but(set={"dirty": False}), GUARD)),
    "a label that is no longer lowered": (rules(DISTRUSTED, DISTRUST), rules(DISTRUSTED)),
    "a raised budget": (rules(BUDGET), rules(BUDGET.but(params={"max_cost_usd": 20}))),
    "an allow rule in an allow-list": (rules(default="deny"), rules(LS, default="deny")),
    "a milder default": (rules(LS, default="deny"), rules(LS, default="ask")),
    "an allow-list dropped": (rules(LS, default="deny"), rules()),
}


@pytest.mark.parametrize("name", ORDERED)
def test_a_grant_widens_and_taking_it_back_narrows(name):
    less, more = ORDERED[name]
    assert effect(less, more) == "widens"
    assert effect(more, less) == "narrows"


DOUBTFUL = {
    "an expression that is not understood": (
        rules(PUSH.but(when="size(tool.args) % 7 == 5")),
        rules(PUSH.but(when="size(tool.args) % 7 == 6")),
    ),
    "initial state": (rules(GUARD), rules(GUARD, state={"dirty": True})),
    "a value of another type": (rules(GUARD), rules(GUARD, state={"dirty": 0})),
    "the order of updates": (rules(TAINT, CLEAN, GUARD), rules(CLEAN, TAINT, GUARD)),
    "a rewrite": (rules(PUSH), rules(PUSH, Rule(id="r", redact=(Redaction(pattern="--dry-run"),)))),
    "a label's first value": (
        rules(PUSH.but(condition={"trust": ("low",)})) | {"labels": {"trust": Label(initial="low")}},
        rules(PUSH.but(condition={"trust": ("low",)})) | {"labels": {"trust": Label(initial="high")}},
    ),
    "a handler's code": (
        rules(HANDLER) | {"files": {"checks.py": "a"}},
        rules(HANDLER) | {"files": {"checks.py": "b"}},
    ),
    "a handler's parameters": (rules(HANDLER), rules(HANDLER.but(params={"n": 1}))),
    "a tool's code": ({"tools": (COUNT,), "files": {"count.py": "a"}}, {"tools": (COUNT,), "files": {"count.py": "b"}}),
    "a skill's script": (
        {"skills": (SKILL,), "files": {"s/run.sh": "ls"}},
        {"skills": (SKILL,), "files": {"s/run.sh": "rm"}},
    ),
    "an MCP header": ({"tools": (MCP,)}, {"tools": (MCP.but(headers={"Authorization": "${KEY}"}),)}),
    "a new price": ({}, price(0)),
    "a model that a rule names": (
        rules(PUSH.but(when='model == "claude-sonnet-4-6"')),
        rules(PUSH.but(when='model == "claude-sonnet-4-6"')) | {"model": "claude-opus-4-6"},
    ),
    "a sub-agent's harness that its parent's rule names": (
        rules(PUSH.but(when='harness == "codex"')) | child(),
        rules(PUSH.but(when='harness == "codex"')) | child(harness="codex"),
    ),
    "a key that follows the model to another vendor": (
        {"auth": ModelAuth(key=TOKEN)},
        {"auth": ModelAuth(key=TOKEN), "model": "gpt-5.5"},
    ),
    "an ACP command": ({"acp": AcpAgent(command=("a",))}, {"acp": AcpAgent(command=("b",))}),
    "the working directory": (box(), {"os_env": OsEnv(cwd="..")}),
    "the order of rival credentials": (
        box(credentials=(BEARER, BEARER.but(source=OTHER))),
        box(credentials=(BEARER.but(source=OTHER), BEARER)),
    ),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_what_cannot_be_compared_is_unknown_both_ways(name):
    one, other = DOUBTFUL[name]
    assert effect(one, other) == "unknown"
    assert effect(other, one) == ("widens" if name == "a rewrite" else "unknown")


HARMLESS = {
    "a prompt": ({"instructions": "Fix it."}, {"instructions": "Mend it."}),
    "a description": ({}, {"description": "Fixes."}),
    "a model of the same vendor": (rules(BUDGET), rules(BUDGET) | {"model": "claude-opus-4-6"}),
    "a harness": ({}, {"harness": "claude-native"}),
    "a reason": (rules(PUSH), rules(PUSH.but(reason="No."))),
    "a rule's name": (rules(PUSH), rules(PUSH.but(id="no-push"))),
    "the order of plain rules": (rules(PUSH, BUDGET), rules(BUDGET, PUSH)),
    "the order of egress rules": (box("GET a.io", "GET b.io"), box("GET b.io", "GET a.io")),
    "an egress rule inside another": (box("GET a.io/**"), box("GET a.io/**", "GET a.io/x")),
    "an allow rule outside an allow-list": (rules(), rules(LS)),
    "a skill's text": (
        {"skills": (SKILL,), "files": {"s/notes.md": "a"}},
        {"skills": (SKILL.but(body="Tag and push."),), "files": {"s/notes.md": "b"}},
    ),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_wording_and_order_are_neutral(name):
    one, other = HARMLESS[name]
    assert effect(one, other) == effect(other, one) == "neutral"


@pytest.mark.parametrize(
    "auth", [ModelAuth(base_url="https://m.example.com"), ModelAuth(key=OTHER), ModelAuth(login=True)]
)
def test_a_model_url_or_key_widens_and_going_back_is_not_called_harmless(auth):
    assert effect({}, {"auth": auth}) == "widens"
    assert effect({"auth": auth}, {}) == "unknown"


def test_removing_an_allow_rule_that_denied_by_failing_widens():
    failing = LS.but(when='tool.args.url == "x"')
    assert effect(rules(failing, default="ask"), rules(default="ask")) == "widens"


def test_a_set_that_a_parent_comes_to_share_with_its_sub_agent_is_unknown():
    own = child(**rules(CLEAN, GUARD))
    assert effect(own, own | rules(CLEAN, GUARD)) == "unknown"


def test_a_removed_tool_takes_its_code_along():
    assert effect({"tools": (COUNT,), "files": {"count.py": "a"}}, {}) == "narrows"


def test_a_removed_file_that_other_code_imports_is_unknown():
    stays = {"checks.py": "try: import strict"}
    assert effect(rules(HANDLER) | {"files": stays | {"strict.py": ""}}, rules(HANDLER) | {"files": stays}) == "unknown"


def test_widening_beside_narrowing_is_mixed_and_no_change_is_unchanged():
    assert effect(box("GET a.io"), box("GET b.io")) == "mixed"
    assert effect(box("GET a.io"), box("GET a.io")) == "unchanged"


def test_every_field_of_a_plan_has_a_judge():
    assert {*COMPARERS, *SETTINGS, "origins"} == set(Plan.model_fields)


PLACES = {
    "plan": (AGENT, lambda plan: plan),
    "sandbox": (SandboxSpec(), lambda spec: AGENT.but(os_env=OsEnv().but(sandbox=spec))),
    "os_env": (OsEnv(), lambda os_env: AGENT.but(os_env=os_env)),
    "auth": (ModelAuth(), lambda auth: AGENT.but(auth=auth)),
    "tool": (MCP, lambda tool: AGENT.but(tools=(tool,))),
    "skill": (SKILL, lambda skill: AGENT.but(skills=(skill,))),
    "delegation": (Delegation(), lambda delegation: AGENT.but(delegation=delegation)),
    "set": (PolicySet(name="p"), lambda policy_set: AGENT.but(policy_sets=(policy_set,))),
    "rule": (PUSH, lambda rule: AGENT.but(policy_sets=(PolicySet(name="p").but(rules=(rule,)),))),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_field_that_the_comparison_does_not_know_is_unknown(place):
    part, plan_with = PLACES[place]

    class Newer(type(part)):
        root_access: bool = False

    before, after = (plan_with(Newer(**dict(part), root_access=value)) for value in (False, True))
    assert [change.effect for change in compare(before, after)] == ["unknown"]


def test_a_move_to_another_vendor_is_neutral_and_says_so():
    changes = compare(AGENT, AGENT.but(harness="codex", model="gpt-5.5"))
    assert [(change.effect, change.note) for change in changes] == [("neutral", ""), ("neutral", "another vendor")]


def test_a_list_of_allowed_harnesses_is_neither_added_nor_dropped_harmlessly():
    listed = child(allowed_harnesses=("codex",))
    assert (effect(child(), listed), effect(listed, child())) == ("widens", "widens")


def test_a_first_list_of_allowed_harnesses_narrows_an_agent_that_has_no_parent():
    listed = {"allowed_harnesses": ("claude-sdk", "codex")}
    assert (effect({}, listed), effect(listed, {})) == ("narrows", "widens")
