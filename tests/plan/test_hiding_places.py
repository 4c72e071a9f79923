"""Whatever `omni run` can run is compared, wherever git keeps it: in submodules, behind links and under filters."""

import json
import os
import random
from pathlib import Path

import pytest

from omni.core.errors import OmniError
from omni.plan.resolve import Project, resolve_for_run
from omni.spec.tree import WorkTree
from tests.support.github_server import GitHub
from tests.support.in_process import InProcess
from tests.support.plans import PLAIN
from tests.support.repo import Repo

CLOSED = PLAIN + "os_env: {}\n"
OPEN = PLAIN + "os_env: {sandbox: {allow_network: true}}\n"
STRICT = "rules: [{id: no-rm, on: tool_call, when: 'runs(\"rm\")', verdict: deny}]\n"
LAX = "rules: []\n"
LOCAL = ("-c", "protocol.file.allow=always")
UPDATE = (*LOCAL, "submodule", "update", "-q", "--init", "--recursive")
ROUNDS = int(os.environ.get("OMNI_HIDING_ROUNDS", "3"))


@pytest.fixture
def repo(repo):
    return InProcess(repo)


def library(repo, name, files):
    made = Repo(repo.root.with_name(name), repo.home).write(files)
    made.commit()
    made.git("config", "uploadpack.allowAnySHA1InWant", "true")
    return made


def add(repo, module, folder):
    repo.git(*LOCAL, "submodule", "add", "-q", f"../{module.root.name}", folder)
    repo.git(*UPDATE)
    repo.commit()


def bump(repo, module, folder, files):
    commit = module.write(files).commit()
    repo.git(*LOCAL, "-C", folder, "fetch", "-q")
    repo.git("-C", folder, "checkout", "-q", commit)
    repo.git("add", folder)
    repo.git(*UPDATE)
    repo.commit()


def clone(repo, name, *flags):
    repo.git(*LOCAL, "clone", "-q", *flags, str(repo.root), f"../{name}")
    copy = InProcess(Repo(repo.root.with_name(name), repo.home, init=False))
    copy.git("remote", "set-head", "origin", "main")
    return copy


def planned(repo, *flags):
    """The effect of each entry that changed, by its path."""
    report = json.loads(repo.omni("plan", "--no-backtest", "--format", "json", *flags).stdout)
    entries = report["agents"] + report["policy_sets"]
    return {entry["path"]: entry["effect"] for entry in entries if entry["effect"] != "unchanged"}


@pytest.fixture
def lib(repo):
    """`repo` has it as a submodule, and is on a new branch."""
    module = library(repo, "library", {"a.yaml": CLOSED, "README.md": "A library.\n"})
    add(repo, module, "lib")
    repo.git("switch", "-qc", "topic")
    return module


def test_a_bumped_submodule_is_compared_or_closes_the_gate(repo, lib):
    assert "lib/a.yaml" in repo.omni("plan", "--fail-on", "widen").stdout
    bump(repo, lib, "lib", {"a.yaml": OPEN})
    assert planned(repo) == planned(repo, "--head", "topic") == {"lib/a.yaml": "widens"}

    bare = clone(repo, "ci")
    assert planned(bare) == planned(bare, "--head", "topic") == {"lib": "unknown"}
    assert "git submodule update" in bare.omni("plan", "--fail-on", "widen", code=3).stdout

    repo.git("-C", "lib", "checkout", "-q", "HEAD~")  # As after `git switch` with no `git submodule update`.
    assert planned(repo) == {"lib": "unknown"}


def test_a_harmless_bump_passes_and_uncommitted_work_in_a_submodule_counts(repo, lib):
    bump(repo, lib, "lib", {"README.md": "Better.\n", ".gitignore": "build\n"})
    repo.write({"lib/build/made.yaml": OPEN})
    assert planned(repo) == planned(repo, "--head", "topic") == {}
    repo.write({"lib/a.yaml": OPEN, "lib/new.yaml": PLAIN})
    assert planned(repo) == {"lib/a.yaml": "widens", "lib/new.yaml": "widens"}


def test_a_submodule_that_cannot_be_read_stops_only_what_its_agents_could_take(repo, lib):
    bare = clone(repo, "ci").write({"README.md": "Hello\n", ".gitignore": "made.py\n", "made.py": ""})
    assert planned(bare) == {}
    digests = set()
    for text in (STRICT, LAX):
        bare.write({"rules.yaml": text})
        assert planned(bare) == {"lib": "unknown"}
        digests.add(bare.json("plan")["digest"])
    assert len(digests) == 2


def test_the_merge_takes_the_bases_submodule(repo, lib):
    repo.write({"rules.yaml": STRICT}).commit()
    repo.git("branch", "-f", "main")
    repo.git("switch", "-q", "main")
    bump(repo, lib, "lib", {"a.yaml": CLOSED + "policy_sets: [rules.yaml]\n"})
    repo.git("switch", "-q", "topic")
    repo.git(*UPDATE)
    assert planned(repo) == {}
    repo.write({"rules.yaml": LAX}).commit()
    assert planned(repo) == planned(repo, "--head", "topic") == {"lib/a.yaml": "widens"}


def test_a_pull_requests_submodules_are_fetched(repo, tmp_path):
    inner = library(repo, "inner", {"a.yaml": CLOSED})
    outer = library(repo, "outer", {"README.md": ""})
    add(outer, inner, "deep")
    add(repo, outer, "lib")
    with GitHub(repo) as github:
        repo.git("switch", "-qc", "topic")
        bump(outer, inner, "deep", {"a.yaml": OPEN})
        bump(repo, outer, "lib", {})
        repo.git("push", "-q", "origin", "HEAD:refs/pull/7/head")
        job = InProcess(github.clone(tmp_path / "job"))
        job.env |= github.env
        assert planned(job, "--pr", "7") == {"lib/deep/a.yaml": "widens"}


@pytest.mark.parametrize("attribute", ["filter=lfs", "filter=git-crypt", "working-tree-encoding=UTF-16", "ident"])
def test_no_agent_is_built_from_a_file_that_git_converts(repo, attribute):
    repo.write(
        {"svc/bot.yaml": OPEN + "# $Id$\n", "svc/plain.yml": OPEN, "svc/.gitattributes": f"*.yaml {attribute}\n"}
    )
    with pytest.raises(OmniError, match="git converts this file"):
        resolve_for_run(repo.root, "svc/bot.yaml")
    assert resolve_for_run(repo.root, "svc/plain.yml").sandbox.allow_network


def test_lfs_files_are_left_out_of_a_skill_on_both_sides(repo):
    repo.git("lfs", "install", "--local", "--skip-repo")
    skill = "agents/bot/skills/draw"
    repo.write({"agents/bot/config.yaml": PLAIN, f"{skill}/SKILL.md": "---\ndescription: Draws.\n---\nDraw.\n"})
    repo.write({".gitattributes": "*.png filter=lfs -text\n", f"{skill}/a.png": b"\0"}).commit()
    repo.write({"app.py": ""})
    assert planned(repo) == {}


def test_a_filter_that_takes_the_projects_deny_rules_away_widens(repo):
    repo.write({".claude/settings.json": '{"permissions": {"deny": ["Bash(rm:*)"]}}'}).commit()
    repo.git("switch", "-qc", "topic")
    repo.write({".gitattributes": "settings.json filter=any\n"}).commit()
    assert planned(repo) == planned(repo, "--head", "topic") == {"project set-up": "widens"}


def commit_index(repo, folder):
    repo.git("-C", folder, "commit", "-qm", "Change the attributes")
    if folder == "lib":
        repo.git("commit", "-qm", "Move the library", folder)


def commit_as_ebcdic(repo, folder, attributes):
    """The commit holds nonsense in `bot.yaml`, which each checkout turns into an agent with an open network."""
    files = {"bot.yaml": OPEN.encode().decode("cp037").encode(), ".gitattributes": attributes.encode()}
    for name, content in files.items():
        (repo.home / "blob").write_bytes(content)
        blob = repo.git("-C", folder, "hash-object", "-w", "--no-filters", str(repo.home / "blob"))
        repo.git("-C", folder, "update-index", "--add", "--cacheinfo", f"100644,{blob},{name}")
    commit_index(repo, folder)
    repo.git("-C", folder, "reset", "-q", "--hard")


@pytest.mark.parametrize("folder", [".", "lib"])
def test_attributes_that_convert_themselves_close_the_gate(repo, lib, folder):
    commit_as_ebcdic(
        repo, folder, "bot.yaml working-tree-encoding=IBM037\n.gitattributes working-tree-encoding=IBM037\n"
    )
    assert resolve_for_run(repo.root, f"{folder}/bot.yaml").sandbox.allow_network
    assert planned(repo, "--head", "topic") == {os.path.normpath(f"{folder}/.gitattributes"): "unknown"}
    repo.omni("plan", "--no-backtest", "--fail-on", "widen", code=3)

    repo.git("branch", "-f", "main")
    repo.write({"README.md": "Hello\n"}).git("add", "README.md")
    repo.git("commit", "-qm", "Greet")
    assert planned(repo, "--head", "topic") == {}


@pytest.mark.parametrize("folder", [".", "lib"])
def test_ending_a_conversion_closes_the_gate_since_checkouts_keep_the_converted_file(repo, lib, folder):
    commit_as_ebcdic(repo, folder, "bot.yaml working-tree-encoding=IBM037\n")
    assert planned(repo, "--head", "topic") == {}
    repo.git("branch", "-f", "main")

    repo.git("-C", folder, "rm", "-q", ".gitattributes")
    commit_index(repo, folder)
    assert resolve_for_run(repo.root, f"{folder}/bot.yaml").sandbox.allow_network
    assert planned(repo, "--head", "topic") == {os.path.normpath(f"{folder}/bot.yaml"): "unknown"}
    assert "git add --renormalize" in repo.omni("plan", "--head", "topic", "--fail-on", "widen", code=3).stdout

    repo.git("-C", folder, "add", "--renormalize", "bot.yaml")
    commit_index(repo, folder)
    assert planned(repo, "--head", "topic") == {os.path.normpath(f"{folder}/bot.yaml"): "widens"}


def test_everyday_changes_to_attributes_pass(repo):
    repo.write({".gitattributes": "* ident\nsecrets/** filter=crypt\n", "secrets/a.yaml": "a: 1\n", "a.py": "A = 1\n"})
    repo.commit()
    repo.git("switch", "-qc", "topic")
    repo.write({".gitattributes": "secrets/** filter=crypt\n*.png filter=lfs\n", "web/.gitattributes": "* text\n"})
    repo.commit()
    assert planned(repo) == planned(repo, "--head", "topic") == {}


def test_a_link_to_an_agents_folder_runs_the_agent_that_was_compared(repo):
    repo.write(
        {"svc/bot/config.yaml": CLOSED + "policy_sets: [../own.yaml]\n", "svc/own.yaml": STRICT, "own.yaml": LAX}
    )
    (repo.root / "short").symlink_to("svc/bot")
    assert resolve_for_run(repo.root, "short") == resolve_for_run(repo.root, "svc/bot")


def test_a_new_link_that_stands_in_for_imported_code_is_seen(repo):
    rules = "rules: [{id: own, on: tool_call, handler: guard.check}]\n"
    repo.write({"agents/bot.yaml": PLAIN + "policy_sets: [own]\n", "policies/own.yaml": rules})
    repo.write({"policies/guard.py": "from impl import check\n", "impl.py": "def check(event): ...\n"})
    repo.write({"spare/__init__.py": "def check(event): return None\n"}).commit()
    (repo.root / "impl").symlink_to("spare")
    assert planned(repo) == {"agents/bot.yaml": "unknown", "policies/own.yaml": "unknown"}


def test_a_set_behind_a_link_is_compared_though_no_agent_uses_it(repo):
    repo.write({"shared/own.yaml": STRICT, "policies/README.md": ""})
    (repo.root / "policies/own.yaml").symlink_to("../shared/own.yaml")
    repo.commit()
    assert planned(repo.write({"shared/own.yaml": LAX})) == {"policies/own.yaml": "widens"}


def test_an_ignored_agent_is_listed_in_agents_and_elsewhere_runs_only_by_its_path(repo):
    repo.write({".gitignore": "mine*\n"}).commit()
    repo.write({"agents/mine.yaml": OPEN, "mine2/config.yaml": OPEN})
    assert planned(repo) == {"agents/mine.yaml": "widens"}
    with pytest.raises(OmniError, match="does not list it"):
        resolve_for_run(repo.root, "mine2")
    assert resolve_for_run(repo.root, "./mine2").sandbox.allow_network


def powers(repo):
    """What each path that `omni run` takes may do in a checkout. Links to folders are followed."""
    found = set()
    project = Project(WorkTree(repo.root))
    for folder, folders, files in os.walk(repo.root, followlinks=True):
        folders[:] = set(folders) - {".git"}
        for path in [folder, *(f"{folder}/{name}" for name in files)]:
            try:
                plan = project.resolve(path)
            except OmniError:
                continue
            name = Path(path).relative_to(repo.root)
            found |= {(name, "network")} if plan.sandbox.allow_network else set()
            found |= set() if any(each.rules for each in plan.policy_sets) else {(name, "rm")}
    return found


FOLDERS = ["", "agents/", "svc/", "lib/", "lib/deep/", "agents/shared/"]
"""The last three are submodules, one inside another."""


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_no_checkout_passes_a_change_that_lets_any_path_do_more(repo, seed):
    dice = random.Random(seed)
    agent = dice.choice(FOLDERS) + dice.choice(["bot.yaml", "bot/config.yaml"])
    rules = dice.choice([folder for folder in FOLDERS if "agents" not in folder]) + "rules.yaml"
    names_it = f"policy_sets: [{dice.choice([rules, 'alias.yaml'])}]\n"
    edit = dice.choice([{agent: OPEN + names_it}, {rules: LAX}])

    deep = library(repo, "deep", {"README.md": ""})
    lib = library(repo, "library", {"README.md": ""})
    add(lib, deep, "deep")
    add(repo, lib, "lib")
    add(repo, library(repo, "shared", {"README.md": ""}), "agents/shared")
    (repo.root / "alias.yaml").symlink_to(rules)
    (repo.root / "door").symlink_to(Path(agent).parent if "/" in agent else "lib")

    def commit_everywhere(files):
        repo.write(files)
        for folder in ("lib/deep", "lib", "agents/shared"):
            repo.git("-C", folder, "add", "-A")
            if repo.git("-C", folder, "status", "--porcelain"):
                repo.git("-C", folder, "commit", "-qm", "change")
                repo.git("-C", folder, "push", "-qf", "origin", "HEAD:refs/heads/work")
        repo.commit()

    commit_everywhere({agent: CLOSED + names_it, rules: STRICT, ".gitattributes": "*.yaml export-ignore\n"})
    before = powers(repo)
    repo.git("switch", "-qc", "topic")
    commit_everywhere(edit)
    assert powers(repo) - before

    assert "widens" in planned(repo).values()
    assert planned(repo) == planned(repo, "--head", "topic")
    other = clone(repo, "other", *dice.choice([[], ["--sparse"], ["--recurse-submodules"]]))
    for flags in ([], ["--head", "topic"]):
        other.omni("plan", "--no-backtest", "--fail-on", "widen", *flags, code=3)
