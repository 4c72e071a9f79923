import tracemalloc
from itertools import count

import pytest

from omni.core.events import ApprovalEvent, ChildEvent, EgressEvent, Parent
from omni.git import Checkout
from omni.plan.backtest import backtest
from omni.plan.sessions import gather
from omni.transcript.ids import new_id
from omni.transcript.secrets import Secrets
from tests.support.plans import AGENT, FILES, PLAIN, PUSH_RULE, RULES, compared, edit, widen
from tests.support.transcripts import model_call, record, shell, user

ASKED = {"verdict": "ask", "rule": "supply-chain/push-after-install"}
NO_RM = "  - {id: no-rm, on: tool_call, when: 'runs(\"rm\")', verdict: deny}\n"


@pytest.fixture
def repo(repo):
    repo.write(FILES).commit()
    return repo


def pushed(repo, **header):
    return record(repo, user("Fix."), *shell("a", "npm i x"), *shell("b", "git push origin x", **ASKED), **header)


def replayed(repo, head=None, **options):
    comparison = compared(repo, head=head)
    transcripts, _ = gather(Checkout.require(repo.root), comparison.base, comparison.head, comparison.paths)
    return backtest(comparison, transcripts, **options)


def flips(result):
    return [(flip.before, flip.after, flip.rule, flip.action) for flip in result.flips]


def test_a_verdict_that_hung_on_state_flips_with_its_session_and_event(repo):
    path = pushed(repo)
    record(repo, *shell("a", "git push"))
    record(repo, *shell("a", "npm i x && git push"), agent="other")
    widen(repo)
    result = replayed(repo)
    assert flips(result) == [("ask", "allow", ASKED["rule"], "git push origin x")]
    assert (result.flips[0].session, result.flips[0].seq, result.sessions, result.replayed) == (path.stem, 5, 3, 2)


@pytest.mark.parametrize("head", [None, "topic"])
@pytest.mark.parametrize("kept", [0, 2])
def test_a_transcript_that_the_change_deletes_or_cuts_still_counts(repo, kept, head):
    path = pushed(repo)
    repo.commit()
    repo.git("switch", "-qc", "topic")
    path.write_bytes(b"".join(path.read_bytes().splitlines(True)[:kept])) if kept else path.unlink()
    widen(repo)
    repo.commit()
    assert replayed(repo, head).changed == 1


def test_a_new_budget_says_where_it_would_have_stopped_once(repo):
    record(repo, user("Go."), *(model_call(0.75) for _ in range(5)))
    edit(repo, RULES, "max_cost_usd: 5", "max_cost_usd: 1")
    result = replayed(repo)
    assert [(s.seq, s.rule, s.cost_usd, s.total_usd) for s in result.stops] == [(4, "supply-chain/budget", 1.5, 3.75)]
    assert result.changed == 1


def test_a_changed_price_is_applied_to_recorded_usage(repo):
    record(repo, user("Go."), model_call(0.01), model_call(0.01))
    repo.write({"omni.yaml": "prices: {claude-sonnet-4-6: {input: 100000, output: 0}}\n"})
    assert [stop.cost_usd for stop in replayed(repo).stops] == [10]


def test_requests_are_judged_by_both_sides_egress_rules(repo):
    def request(method, path, verdict):
        return EgressEvent(method=method, host="api.github.com", path=path, verdict=verdict)

    record(repo, request("GET", "/repos/a", "allow"), request("POST", "/gists", "deny"), request("PUT", "/", "deny"))
    edit(repo, AGENT, "GET api.github.com/repos/**", "POST api.github.com/**")
    assert flips(replayed(repo)) == [
        ("deny", "allow", "POST api.github.com/**", "POST api.github.com/gists"),
        ("allow", "deny", "GET api.github.com/repos/**", "GET api.github.com/repos/a"),
    ]


def test_rules_that_never_fire_are_listed(repo):
    pushed(repo)
    edit(repo, RULES, PUSH_RULE, PUSH_RULE + NO_RM)
    assert replayed(repo).never_fired == ["supply-chain/no-rm", "supply-chain/budget"]


def test_redacted_text_and_a_models_answer_are_reported_as_not_judged(repo):
    secrets = Secrets()
    secrets.add("hunter2hunter2hunter2")
    record(repo, *shell("a", "login hunter2hunter2hunter2"), *shell("b", "ls"), secrets=secrets)
    judge = "  - {id: judge, on: tool_call, use: prompt_policy, with: {prompt: Is it safe}}\n"
    edit(repo, RULES, PUSH_RULE, PUSH_RULE + judge)
    result = replayed(repo)
    assert [gap.reason.split(",")[0] for gap in result.unjudged] == ["redacted text", "an answer that was not recorded"]
    assert "supply-chain/judge" in result.unjudged[1].reason
    assert not result.flips


def test_a_sub_agents_session_is_judged_under_its_parents_rules(repo):
    repo.write({"agents/fixer/agents/worker.yaml": PLAIN, AGENT: FILES[AGENT] + "tools: {agents: [worker]}\n"}).commit()
    parent = Parent(session=record(repo, user("Go.")).stem, seq=1, relation="child")
    record(repo, *shell("a", "rm x"), agent="worker", parent=parent)
    edit(repo, RULES, PUSH_RULE, PUSH_RULE + NO_RM)
    result = replayed(repo)
    assert flips(result) == [("allow", "deny", "supply-chain/no-rm", "rm x")]
    assert "parent whose transcript is left out" in result.unjudged[0].reason


def delegated(repo, before=(), inside=(), after=()):
    """Commits a session that runs a sub-agent between two lists of its own events."""
    repo.write({"agents/fixer/agents/worker.yaml": PLAIN, AGENT: FILES[AGENT] + "tools: {agents: [worker]}\n"})
    parent, child, seconds = new_id(), new_id(), count(10)
    started = ChildEvent(session=child, agent="worker", status="started")
    spent = [started.but(status="progress", cost_usd=e.cost_usd) for e in inside if e.type == "model_call"]
    before, inside, after = (
        [event.but(ts=f"2999-01-01T00:00:{next(seconds)}.000Z") for event in events]
        for events in ([*before, started], inside, [*spent, started.but(status="done"), *after])
    )
    record(repo, *before, *after, id=parent)
    record(repo, *inside, id=child, agent="worker", parent=Parent(session=parent, seq=len(before), relation="child"))
    repo.commit()
    return child


@pytest.mark.parametrize("head", [None, "topic"])
def test_a_sub_agent_starts_from_the_state_that_its_parent_had_reached(repo, head):
    delegated(repo, shell("a", "npm i x"), shell("b", "git push worker", **ASKED))
    repo.git("switch", "-qc", "topic")
    widen(repo)
    repo.commit()
    result = replayed(repo, head)
    assert (flips(result), result.sessions) == ([("ask", "allow", ASKED["rule"], "git push worker")], 2)


def test_what_a_sub_agent_sets_under_a_new_rule_binds_its_parent_from_then_on(repo):
    delegated(repo, shell("a", "git push early"), shell("b", "yarn add x"), shell("c", "git push late"))
    edit(repo, RULES, 'runs("npm i")', 'runs("yarn add")')
    assert flips(replayed(repo)) == [("allow", "ask", ASKED["rule"], "git push late")]


def test_a_parent_and_its_sub_agent_spend_one_budget_and_each_call_counts_once(repo):
    child = delegated(repo, [model_call(0.75)], [model_call(0.5), model_call(0.5)], [model_call(0.25)])
    edit(repo, RULES, "max_cost_usd: 5", "max_cost_usd: 1")
    assert [(s.session, s.seq, s.cost_usd, s.total_usd) for s in replayed(repo).stops] == [(child, 2, 1.25, 2)]


def test_a_session_of_an_agent_from_elsewhere_is_judged_under_the_floor(repo):
    record(repo, *shell("a", "rm x"), agent="claude-code", imported_from="claude")
    repo.write({"omni.yaml": "policy_sets: [floor]\n", "policies/floor.yaml": "rules:\n" + NO_RM})
    assert flips(replayed(repo)) == [("allow", "deny", "floor/no-rm", "rm x")]


def test_a_fork_has_its_parents_state_and_does_not_repeat_its_flips(repo):
    inherited = [
        *shell("a", "npm i x"),
        *shell("b", "git push", **ASKED)[:2],
        ApprovalEvent(verdict_seq=5, outcome="refused"),
    ]
    record(repo, *(event.but(inherited=True) for event in inherited), *shell("c", "git push fork", **ASKED))
    widen(repo)
    assert [flip.action for flip in replayed(repo).flips] == ["git push fork"]


def test_a_damaged_transcript_is_named_and_the_rest_are_judged(repo):
    damaged = pushed(repo)
    damaged.write_bytes(damaged.read_bytes().replace(b'{"seq":2,', b"<<<<<<< "))
    pushed(repo)
    repo.commit()
    repo.git("switch", "-qc", "topic")
    widen(repo)
    repo.commit()
    result = replayed(repo, "topic")
    assert (result.changed, [problem.split(": ")[0] for problem in result.unreadable]) == (
        1,
        [f"sessions/{damaged.name}:3"],
    )


def test_since_leaves_out_older_sessions(repo):
    pushed(repo)
    widen(repo)
    assert [replayed(repo, since=since).sessions for since in ("2001", "9999")] == [1, 0]


def test_memory_does_not_grow_with_a_sessions_length(repo):
    def peak(calls):
        path = record(
            repo, *(event for n in range(calls) for event in (model_call(0), *shell(f"c{n}", "ls", "x" * 10_000)))
        )
        tracemalloc.start()
        assert replayed(repo).replayed == 1
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        path.unlink()
        return most

    widen(repo)
    assert peak(1)
    assert peak(10) + 1_000_000 > peak(400)
