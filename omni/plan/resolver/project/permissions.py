"""A project's `deny` and `ask` rules, in the syntax of Claude Code whichever vendor's file has them."""

import ast
import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import product
from math import prod
from typing import Literal, NamedTuple

from omni.core.errors import did_you_mean
from omni.core.policy import Rule
from omni.plan.resolver.project.files import SetupFiles, warn
from omni.plan.resolver.project.settings import is_a, items
from omni.policy.permission_rules import READING_TOOLS, WRITING_TOOLS, parse_rule
from omni.spec.place import NO_BREAK_FIX, Place

type PermissionAction = Literal["deny", "ask"]

MAX_RULES = 1000
ACTIONS: tuple[PermissionAction, ...] = ("deny", "ask")
_COMMON_TOOLS = ("Bash", "WebFetch", "WebSearch", "Agent", "Task", "Skill", *READING_TOOLS, *WRITING_TOOLS)
_CODEX_DECISIONS: dict[object, PermissionAction] = {"forbidden": "deny", "prompt": "ask"}
_GEMINI_TOOLS = {
    "run_shell_command": "Bash",
    "ShellTool": "Bash",
    "read_file": "Read",
    "write_file": "Write",
    "replace": "Edit",
    "activate_skill": "Skill",
    "glob": "Glob",
    "grep_search": "Grep",
    "search_file_content": "Grep",
    "web_fetch": "WebFetch",
    "google_web_search": "WebSearch",
}


class WrittenPermission(NamedTuple):
    """One rule, and where it is written."""

    action: PermissionAction
    text: str
    place: Place
    reason: str = ""

    def rule(self) -> Rule:
        """Its id comes from its text, so that reordering a list changes nothing."""
        words = re.findall(r"[A-Za-z0-9_]+", self.text)
        tag = hashlib.sha256(self.text.encode()).hexdigest()[:4]
        name = "-".join([self.action, *words]).lower()[:56].rstrip("-")
        params = {"rule": self.text, "action": self.action}
        if self.reason:
            params["reason"] = self.reason

        rule = Rule(id=f"{name}-{tag}", use="permission", params=params)
        if self.hides_files:
            return rule.but(on=("tool_call", "tool_result"))
        return rule

    @property
    def hides_files(self) -> bool:
        parsed = parse_rule(self.text)
        return self.action == "deny" and parsed.tool in READING_TOOLS and bool(parsed.specifier)


def from_claude(files: SetupFiles, settings: Place) -> Iterator[WrittenPermission]:
    """`allow` is not read: it spares Claude Code's own questions, and must not loosen a rule of omni's."""
    permissions = settings / "permissions"
    if not is_a(files, permissions, dict, "`permissions`"):
        return

    for key in permissions.value:
        if key not in ("allow", *ACTIONS):
            fix = did_you_mean(key, ACTIONS) or "The agent's sandbox and policy sets decide this."
            warn(files, permissions / key, f"omni does not honour `permissions.{key}`", fix)
    for action in ACTIONS:
        for at in items(files, permissions, action, str):
            if is_rule(files, at.value, at):
                yield WrittenPermission(action, at.value.strip(), at)


def from_gemini(files: SetupFiles, settings: Place) -> Iterator[WrittenPermission]:
    excluded = [*items(files, settings / "tools", "exclude", str), *items(files, settings, "excludeTools", str)]
    for at in excluded:
        tool, bracket, prefix = at.value.strip().partition("(")
        name = _GEMINI_TOOLS.get(tool, tool)
        text = f"{name}({prefix.removesuffix(')')} *)" if bracket else name
        if is_rule(files, text, at):
            yield WrittenPermission("deny", text, at)


def from_codex(files: SetupFiles, path: str, text: str) -> Iterator[WrittenPermission]:
    """A `.rules` file is Starlark, which is parsed and never run. So only literal arguments can be understood."""
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        at = Place(path, line=getattr(error, "lineno", None) or 1)
        files.report(at.problem("invalid-value", "this file of rules does not parse", "Check its brackets and quotes."))
        return

    for statement in statements:
        at = Place(path, line=statement.lineno)
        try:
            yield from _prefix_rule(statement, at)
        except (ValueError, TypeError, KeyError):
            message = "omni reads only calls of `prefix_rule` with literal arguments, so this has no effect"
            warn(files, at, message, "Write the rule out.")


def is_rule(files: SetupFiles, text: str, at: Place) -> bool:
    """Reports a text that is no rule, and a tool's name that looks misspelt."""
    try:
        tool = parse_rule(text).tool
    except ValueError as error:
        files.report(at.problem("invalid-value", str(error), "Write it as in `Bash(git push *)` or `Read(./.env)`."))
        return False

    if tool == "Bash" and "\xa0" in text:
        files.report(at.problem("invalid-value", "this rule would match no command", NO_BREAK_FIX))
        return False

    hint = ""
    if tool not in _COMMON_TOOLS:
        hint = did_you_mean(tool.capitalize(), _COMMON_TOOLS, cutoff=0.75)
    if hint and "*" not in tool:
        warn(files, at, f"no tool is called `{tool}`, so this rule matches nothing", hint)
    return True


def distinct(files: SetupFiles, permissions: Iterable[WrittenPermission]) -> list[WrittenPermission]:
    """Each once, in an order that does not depend on how they were listed."""
    by_id: dict[str, WrittenPermission] = {}
    for permission in permissions:
        by_id.setdefault(permission.rule().id, permission)
        if len(by_id) > MAX_RULES:
            files.report(permission.place.problem("limit", f"a project has at most {MAX_RULES:,} deny and ask rules"))
            break
    return [by_id[rule_id] for rule_id in sorted(by_id)]


def _prefix_rule(statement: ast.stmt, at: Place) -> list[WrittenPermission]:
    match statement:
        case ast.Expr(ast.Call(func=ast.Name("prefix_rule"), args=positional, keywords=keywords)):
            given = {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
            given |= zip(("pattern", "decision"), map(ast.literal_eval, positional), strict=False)
        case _:
            raise ValueError("not a rule")

    decision = given.get("decision", "allow")
    if decision == "allow":
        return []
    choices = [word if isinstance(word, list) else [word] for word in given["pattern"]]
    if not 0 < prod(map(len, choices)) <= MAX_RULES or not choices:
        raise ValueError("too many or too few commands")

    reason = str(given.get("justification", ""))
    prefixes = [" ".join(words) for words in product(*choices)]
    return [WrittenPermission(_CODEX_DECISIONS[decision], f"Bash({prefix} *)", at, reason) for prefix in prefixes]
