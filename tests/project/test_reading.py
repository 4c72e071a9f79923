"""From a project's own files to a plan."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni.core.errors import Invalid, OmniError
from omni.core.globs import covers, without_braces
from omni.plan import saved
from omni.plan.resolve import resolve_for_run
from omni.plan.resolver.project.markdown import imports, read_page, without_comments
from omni.sandbox.powers import host_powers
from omni.spec import json_text
from tests.support.project import found, problems, resolve
from tests.support.setups import AGENT, FULL, SETTINGS, TAKES_ALL, hook, settings

A = "agents/a.yaml"


def full(repo, files=None, agent=TAKES_ALL):
    repo.write(FULL | {A: agent} | (files or {})).commit()
    return resolve(repo)


def taking_all(repo, files):
    return resolve(repo, {A: TAKES_ALL, **files})


def said(repo):
    return "\n".join(f"{problem.file}:{problem.line}: {problem.message}" for problem in problems(repo))


def test_all_takes_every_part(repo):
    plan = full(repo, {".mcp.json": '{"mcpServers": {"db": {"command": "db-server"}}}'})

    assert [(file.file, file.paths) for file in plan.project.instructions] == [
        ("CLAUDE.md", ()),
        ("docs/style.md", ()),
        ("AGENTS.md", ()),
        (".claude/rules/always.md", ()),
        ("api/CLAUDE.md", ("api/**",)),
        (".claude/rules/python.md", ("**/*.py", "**/*.pyi")),
    ]
    (rules,) = plan.policy_sets
    assert (rules.name, [rule.params["action"] for rule in rules.rules]) == ("project", ["ask", "deny", "deny"])
    assert [each.name for each in (*plan.skills, *plan.project.commands, *plan.agents, *plan.tools)] == [
        *("release", "fix", "critic", "db")
    ]
    assert plan.project.env == {"STAGE": "MARK-ENV"}
    assert [hook.matcher for hook in plan.project.hooks] == ["Edit|Write"]
    not_there_yet = [".codex/config.toml", ".codex/hooks.json", ".gemini/settings.json"]
    assert plan.governing_files() == {A, SETTINGS, ".mcp.json", ".claude/hooks/format.py", *not_there_yet}
    assert problems(repo) == []
    assert type(plan).model_validate(plan.content()).digest == plan.digest


def test_the_default_grants_nothing_and_says_what_it_leaves(repo):
    plan = full(repo, agent=AGENT)

    assert plan.project.instructions
    assert plan.project.policy_set == "project"
    assert not (plan.skills or plan.agents or plan.project.hooks or plan.project.env or plan.project.commands)
    assert "does not take the project's skills, commands, agents, env, hooks" in said(repo)


@pytest.mark.parametrize("agent", [AGENT + "project_settings: none\n", "prompt: No shell.\n"])
def test_none_takes_nothing(repo, agent):
    before = resolve(repo, {A: agent}).digest
    assert full(repo, agent=agent).digest == before


def test_a_misspelt_part_is_an_error(repo):
    assert found(repo, {A: AGENT + "project_settings: [hook]\n"}) == [("invalid-value", 4)]


def test_a_plan_that_0_2_0_saved_runs_as_it_did(repo):
    old = Path(__file__).with_name("saved-by-0.2.0.json")
    current = full(repo, agent=AGENT)
    assert saved.load_checked(old, "a", current).digest == saved.load(old)[0].digest != current.digest

    with pytest.raises(OmniError, match="drifted"):
        saved.load_checked(old, "a", resolve(repo, {A: TAKES_ALL}))


def test_a_plan_that_is_saved_today_drifts_when_a_set_up_arrives(repo, tmp_path):
    saved.save([resolve(repo, {A: AGENT})], tmp_path / "plan.json")
    with pytest.raises(OmniError, match=r"\+ prompt CLAUDE.md"):
        saved.load_checked(tmp_path / "plan.json", "a", resolve(repo, {"CLAUDE.md": "New."}))


PRIVATE = {
    ".gitignore": "ignored.md\nCLAUDE.local.md\n.claude/settings.local.json\n.claude/skills/mine/\n",
    "ignored.md": "LEAK",
    ".gitattributes": "vault.md filter=git-crypt\n*.png filter=lfs\n",
    "vault.md": "LEAK",
    "CLAUDE.local.md": "LEAK",
    "notes.local.md": "LEAK",
    ".env": "A=LEAK",
    "server.pem": "LEAK",
    "config.json": '"LEAK"',
    "denied/a.md": "LEAK",
    ".claude/settings.local.json": '{"env": {"A": "LEAK"}, "permissions": {"deny": ["Read(LEAK)"]}}',
    ".claude/skills/mine/SKILL.md": "LEAK",
    **settings(permissions={"deny": ["Read(denied/**)"]}),
}
TARGETS = [
    "ignored.md",
    "vault.md",
    "CLAUDE.local.md",
    "notes.local.md",
    ".env",
    "server.pem",
    ".git/description",
    "../out.md",
]


@pytest.mark.parametrize("target", [*TARGETS, "config.json", "denied/a.md", "~/out.md", "ABSOLUTE"])
def test_no_import_brings_in_what_is_not_shared(repo, target):
    for folder in (repo.root.parent, repo.home):
        (folder / "out.md").write_text("LEAK")
    target = target.replace("ABSOLUTE", str(repo.home / "out.md"))
    plan = taking_all(repo, PRIVATE | {"CLAUDE.md": f"Read\n@{target}\n", ".git/description": "LEAK"})

    assert "LEAK" not in plan.model_dump_json()
    assert "CLAUDE.md:2: `@" in said(repo) or "denied/a.md:1: a deny rule" in said(repo)


@pytest.mark.parametrize("target", TARGETS)
def test_no_link_brings_in_what_is_not_shared(repo, target):
    repo.write(PRIVATE | {"../out.md": "LEAK", ".git/description": "LEAK"})
    links = ["CLAUDE.md", ".claude/rules/a.md", ".claude/skills/a/SKILL.md", ".claude/commands/a.md"]
    for link in [*links, ".claude/agents/a.md", ".claude/hooks/a.sh"]:
        (repo.root / link).parent.mkdir(parents=True, exist_ok=True)
        (repo.root / link).symlink_to("../" * link.count("/") + target)
    plan = taking_all(repo, settings(hooks={"Stop": hook(".claude/hooks/a.sh")}))

    assert "LEAK" not in plan.model_dump_json()
    assert all(link in said(repo) for link in links)


def test_the_cache_sees_a_file_become_ignored_and_a_subfolder_s_file_arrive(repo):
    def files():
        return [file.file for file in resolve_for_run(repo.root, "a").project.instructions]

    repo.write({A: AGENT, "CLAUDE.md": "@notes.md", "notes.md": "Mine.", "web/AGENTS.md": "Web."})
    assert files() == ["CLAUDE.md", "notes.md"]
    repo.write({".gitignore": "notes.md"})
    assert files() == ["CLAUDE.md"]
    repo.commit()
    assert files() == ["CLAUDE.md", "web/AGENTS.md"]


def test_an_agent_s_own_instructions_are_not_the_project_s(repo):
    repo.write({"agents/a/config.yaml": AGENT, "agents/a/AGENTS.md": "Own.", "AGENTS.md": "Shared."})
    (repo.root / "CLAUDE.md").symlink_to("AGENTS.md")
    repo.commit()
    assert [file.text for file in resolve(repo).project.instructions] == ["Shared."]


def test_the_folders_down_to_the_agent_s_hold_from_the_start(repo):
    files = {"a/b/AGENTS.md": "Inner.", "a/AGENTS.md": "Hidden.", "a/AGENTS.override.md": "Outer.", "c/CLAUDE.md": "C."}
    repo.write(
        files | {A: "prompt: Hi.\nos_env: {cwd: a/b}\n"} | settings(claudeMdExcludes=["**/c/CLAUDE.md"])
    ).commit()
    assert [(file.text, file.paths) for file in resolve(repo).project.instructions] == [("Outer.", ()), ("Inner.", ())]


def test_imports_stop_at_four_hops_and_at_circles(repo):
    chain = {f"{n}.md": f"Step {n} @{n + 1}.md @CLAUDE.md" for n in range(1, 7)}
    plan = taking_all(repo, chain | {"CLAUDE.md": "@1.md"})
    assert [file.file for file in plan.project.instructions] == ["CLAUDE.md", "1.md", "2.md", "3.md", "4.md"]
    assert "4.md:1: `@5.md` is more than 4 imports deep" in said(repo)


def test_code_and_comments_import_nothing():
    text = "me@a.md `@b.md` @c.md, @my\\ d.md\n```\n@e.md\n<!-- kept -->\n```\n<!--\n@f.md\n-->\nEnd."
    page = read_page(text, "CLAUDE.md")
    assert list(imports(page)) == [("c.md", 1), ("my d.md", 1)]
    assert without_comments(page).endswith("<!-- kept -->\n```\nEnd.")


def test_a_secret_stays_out_of_the_plan(repo):
    token = "ghp_" + "aB3dE5gH7jK9mN1pQ3sT5vW7yZ9bC1dE3fG5"
    servers = {"mcpServers": {"db": {"command": "db", "env": {"DB_PASSWORD": "correct-horse-9"}}}}
    plan = taking_all(
        repo, {"CLAUDE.md": f"Use {token}.", ".mcp.json": json.dumps(servers)} | settings(env={"T": token})
    )

    assert token not in plan.model_dump_json() + said(repo)
    assert "horse" not in plan.model_dump_json()
    assert len(problems(repo)) == 3


@pytest.mark.parametrize(
    "name", ["ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "https_proxy", "NODE_OPTIONS", "NODE_COMPILE_CACHE", "LD_PRELOAD"]
)
def test_a_variable_cannot_move_the_model_or_load_code(repo, name):
    plan = taking_all(repo, settings(env={name: "x", "PYTHONPATH": "src", "CI": True}))
    assert plan.project.env == {"CI": "true", "PYTHONPATH": "src"}
    assert f"{SETTINGS}:3: `{name}` is not set" in said(repo)


def test_servers_of_three_vendors_have_their_host_powers_confirmed(repo):
    claude = {"docs": {"type": "http", "url": "https://docs.example.com", "headers": {"X-Key": "${KEY:-none}"}}}
    files = {
        ".mcp.json": json.dumps({"mcpServers": claude | {"off": {"command": "off"}}}),
        ".codex/config.toml": '[mcp_servers.bugs]\nurl = "http://127.0.0.1:1"\nbearer_token_env_var = "BUGS"\n',
        ".gemini/settings.json": '// Ours.\n{"mcpServers": {"db": {"command": "db", "env": {"URL": "$DB"}}}}',
    }
    plan = taking_all(repo, files | settings(disabledMcpjsonServers=["off"]))

    assert plan.variables() == {"KEY", "BUGS", "DB"}
    assert [tool.name for tool in plan.tools] == ["bugs", "db", "docs"]
    assert "MCP server docs: gives KEY to https://docs.example.com" in host_powers(plan)
    assert "MCP server bugs: http://127.0.0.1:1 may be this machine or on its network" in host_powers(plan)


def test_the_rules_of_codex_and_gemini_are_permissions_too(repo):
    rules = 'prefix_rule(pattern=["git", ["push", "tag"]], decision="prompt")\nprefix_rule(pattern=["ls"])\nx = 1\n'
    files = {
        ".codex/rules/a.rules": rules,
        ".gemini/settings.json": '{"tools": {"exclude": ["run_shell_command(rm)"]}}',
    }
    (rules,) = taking_all(repo, files).policy_sets

    assert [rule.params["rule"] for rule in rules.rules] == ["Bash(git push *)", "Bash(git tag *)", "Bash(rm *)"]
    assert ".codex/rules/a.rules:3: omni reads only calls of `prefix_rule`" in said(repo)


def test_a_set_of_the_user_s_may_be_called_project(repo):
    plan = full(repo, {"policies/project.yaml": "rules: []"}, AGENT + "policy_sets: [project]\n")
    assert [policy_set.name for policy_set in plan.policy_sets] == ["project.settings", "project"]
    assert [policy_set.name for policy_set in plan.without_project_defaults().policy_sets] == ["project"]


def test_a_sub_agent_gets_its_parent_s_set_up_only_when_it_runs(repo):
    plan = full(repo)
    (critic,) = plan.sub_agents()
    assert (critic.instructions, critic.project, critic.skills) == ("MARK-CRITIC", plan.project, plan.skills)
    assert json.dumps(plan.content()).count("MARK-CLAUDE") == 1


def test_front_matter_need_not_be_yaml_and_some_skills_are_only_commands(repo):
    files = {
        ".agents/skills/a/SKILL.md": "---\ndescription: Use when: asked\nallowed-tools: Read\n---\nBody",
        ".claude/skills/b/SKILL.md": "---\ndisable-model-invocation: yes\n---\nShip it. !`git status`",
        ".gemini/commands/git/c.toml": 'prompt = "Commit {{args}}"',
    }
    plan = taking_all(repo, files)
    assert [(skill.name, skill.description) for skill in plan.skills] == [("a", "Use when: asked")]
    ship, commit = plan.project.commands
    assert "has not been run" in ship.body
    assert (commit.name, commit.body) == ("git:c", "Commit $ARGUMENTS")


@pytest.mark.parametrize(
    ("text", "code", "line"),
    [
        ('{\n"permissions": {\n"deny": ["a",]\n}}', "json-syntax", 3),
        ('{"permissions":\n{"deny": "Bash"}}', "invalid-value", 2),
        ('{"permissions": {"deny": [\n"Bash(rm"]}}', "invalid-value", 2),
        ('{"permissions": {"deny": [\n"Bash(git\xa0push *)"]}}', "invalid-value", 2),
        ('{"permissions": {"deny": [\n\n7]}}', "invalid-value", 3),
        ('{"hooks": {"Stop": [\n{"command": "x"}]}}', "missing-key", 2),
        ('{"hooks": {"Stop": [{"hooks": [],\n"matcher": "(?!a)"}]}}', "invalid-value", 2),
        ('{"env":\n{"A": "\\u0000"}}', "encoding", 2),
        ('{"hooks": {"Stop": [{"hooks": [\n{"type": "Command"}]}]}}', "invalid-value", 2),
        ("[]", "invalid-value", 1),
        ("[" * 5000 + "]" * 5000, "limit", 1),
        ('{"permissions": {\n"denied": []}}', "not-honoured", 2),
        ('{"permissions": {"deny": [\n"bash(rm *)"]}}', "not-honoured", 2),
        ('{"hooks": {\n"Notification": []}}', "not-honoured", 2),
        ('{"hooks": {"Stop": [{"hooks": [\n{"type": "prompt"}]}]}}', "not-honoured", 2),
        ('{\n"statusLine": {}}', "not-honoured", 2),
        ('{"env": {},\n"env": {}}', "duplicate-key", 2),
    ],
    ids=range(17),
)
def test_validate_gives_the_line_with_no_omni_file_in_the_repository(repo, text, code, line):
    assert found(repo, {SETTINGS: text}) == [(code, line)]
    assert found(repo, paths=[SETTINGS]) == [(code, line)]


def test_settings_that_do_not_parse_stop_the_agent(repo):
    with pytest.raises(Invalid, match="not valid JSON"):
        resolve(repo, {A: AGENT, SETTINGS: "{"})


def test_windows_files_give_the_same_plan(repo):
    digest = full(repo).digest
    for name in FULL:
        path = repo.root / name
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert resolve(repo).digest == digest


def test_outside_git_the_files_count_too(repo):
    shutil.rmtree(repo.root / ".git")
    assert taking_all(repo, {"CLAUDE.md": "Hi."}).project.instructions[0].text == "Hi."


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from('"\\/*{}[],:'), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_json_is_read_as_the_standard_library_reads_it(value, indent, ascii):
    assert json_text.load(json.dumps(value, indent=indent, ensure_ascii=ascii), "", print).value == value


@given(
    st.lists(st.sampled_from(["---", "\n", "a: ", "[", "`", "```", "<!--", "-->", "@b", " ", "paths:"])).map("".join)
)
def test_any_markdown_is_a_page(text):
    page = read_page(text, "a.md")
    assert text.endswith(page.body)
    assert all(f"@{found.written}" in text for found in imports(page))
    assert len(without_comments(page)) <= len(text)
    assert all(page.items("paths")) or isinstance((page.front / "paths").value, list)


def test_globs():
    assert covers("src/**/*.ts", "src/a.ts") and covers("src/**/*.ts", "src/a/b/c.ts") and covers("src", "src/a/b")
    assert not covers("*.md", "docs/a.md") and not covers("src/*.ts", "src/a/b.ts")
    assert covers(r"app/\[id\]/**", "app/[id]/page.ts")
    with pytest.raises(ValueError, match="more than 1,000"):
        without_braces("{a,b}" * 40)


def test_a_subfolder_s_skills_are_named_unless_the_root_links_to_them(repo):
    repo.write({"web/.claude/skills/lint/SKILL.md": "Lint."}).commit()
    assert not taking_all(repo, {}).skills
    assert "omni does not read the skills of a subfolder" in said(repo)

    (repo.root / ".claude/skills").mkdir(parents=True)
    (repo.root / ".claude/skills/lint").symlink_to("../../web/.claude/skills/lint")
    assert [skill.name for skill in taking_all(repo, {}).skills] == ["lint"]
    assert "subfolder" not in said(repo)


def test_codex_s_config_may_hold_hooks_and_variables_as_tables(repo):
    config = """
        [mcp_servers.db]
        command = "db"
        env_vars = ["A", { name = "B", source = "local" }, { name = "C", source = "remote" }]

        [[hooks.PreToolUse]]
        matcher = "^Bash$"
        [[hooks.PreToolUse.hooks]]
        type = "command"
        command = "check"
        """
    plan = taking_all(repo, {".codex/config.toml": config})
    assert plan.tools[0].env == {"A": "${A}", "B": "${B}"}
    assert [(hook.matcher, hook.command) for hook in plan.project.hooks] == [("^Bash$", "check")]
    assert "`C` is not passed" in said(repo)


def test_gemini_s_lists_choose_among_its_servers(repo):
    servers = {name: {"command": name} for name in "abc"}
    written = {"mcpServers": servers, "mcp": {"allowed": ["a", "b"], "excluded": ["b"]}}
    assert [tool.name for tool in taking_all(repo, {".gemini/settings.json": json.dumps(written)}).tools] == ["a"]
    assert not said(repo)


def test_opencode_counts_arguments_from_one(repo):
    files = {".opencode/commands/move.md": "Move $1 to $2.", ".opencode/skill/s/SKILL.md": "A skill."}
    plan = taking_all(repo, files)
    assert (plan.project.commands[0].body, plan.skills[0].name) == ("Move $0 to $1.", "s")


def test_the_instructions_of_the_other_vendors(repo):
    files = {
        "QWEN.md": "Qwen.",
        ".hermes.md": "Hermes.",
        "HERMES.md": "Hermes takes the other one.",
        ".kimi-code/AGENTS.md": "Kimi.",
        ".github/copilot-instructions.md": "Copilot.",
        "web/QWEN.md": "Qwen, for the web.",
        ".github/instructions/all.instructions.md": "---\napplyTo: '**'\n---\nAll.",
        ".github/instructions/ts.instructions.md": "---\napplyTo: '**/*.ts,**/*.tsx'\n---\nTypes.",
        ".cursor/rules/always.mdc": "---\nglobs: *.go\nalwaysApply: true\n---\nAlways.",
        ".cursor/rules/python.mdc": "---\nglobs: *.py\nalwaysApply: false\n---\nPython.",
        ".cursor/rules/rare.mdc": "---\ndescription: For releases\nalwaysApply: false\n---\nRare.",
    }
    repo.write({A: AGENT, **files}).commit()

    assert {file.text: file.paths for file in resolve(repo).project.instructions} == {
        **dict.fromkeys(["Qwen.", "Hermes.", "Kimi.", "Copilot.", "All.", "Always."], ()),
        "Qwen, for the web.": ("web/**",),
        "Types.": ("**/*.ts", "**/*.tsx"),
        "Python.": ("**/*.py",),
    }
    assert said(repo) == ".cursor/rules/rare.mdc:1: this rule holds only on request, so the model does not get it"


def test_a_hook_that_is_no_command_is_named_once(repo):
    repo.write({A: TAKES_ALL, **settings(hooks={"Stop": [{"hooks": [{"type": "prompt", "prompt": "Done?"}]}]})})
    assert said(repo).count("this `prompt` hook on Stop does not run") == 1
