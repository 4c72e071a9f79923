"""A person's own set-up: `~/.claude`, `~/.codex`, and the project's files that git ignores.

It comes along in `omni claude` and its kin, and is in no plan, digest or transcript.
"""

import os
import re
from pathlib import Path

from omni.core import globs
from omni.core.errors import Diagnostic, Invalid
from omni.core.key_files import is_key_file
from omni.core.personal import PersonalSetup
from omni.core.plan import Plan, Skill
from omni.core.policy import rules_in
from omni.core.project import InstructionFile, ProjectSetup
from omni.git import git
from omni.plan.left_behind import left_behind
from omni.plan.resolver.project import permissions
from omni.plan.resolver.project.files import walk, warn
from omni.plan.resolver.project.instructions import RULE_FOLDERS, InstructionReader
from omni.plan.resolver.project.permissions import WrittenPermission
from omni.plan.resolver.project.settings import parse_settings
from omni.plan.resolver.project.skills import COMMAND_FOLDERS, SKILL_FOLDERS, SkillReader
from omni.plan.resolver.sources import CLUTTER
from omni.policy.permission_rules import parse_rule
from omni.spec.place import Place
from omni.spec.tree import MAX_BYTES, UnreadableFile, decode

_OWN_FOLDERS = (".claude", ".codex", ".gemini", ".agents", ".qwen", ".kimi-code")


def read_personal(plan: Plan, root: Path, home: Path) -> PersonalSetup:
    """`root` is the repository's. Raises `Invalid` if a file that may hold a deny rule has an error."""
    files = _PersonalFiles(root.resolve(), home.resolve())
    project = plan.project or ProjectSetup()
    rules = _rules(files)
    instructions = _instructions(files, rules)

    reader = SkillReader(files)
    bases = (files.root, files.home)
    reader.add_skills(os.path.join(base, folder) for base in bases for folder in SKILL_FOLDERS)
    command_folders = [os.path.join(base, folder) for base in bases for folder in COMMAND_FOLDERS]
    reader.add_commands([*command_folders, f"{files.home}/.codex/prompts"])
    if any(problem.severity == "error" for problem in files.problems):
        raise Invalid(files.problems)

    taken = {skill.name for skill in plan.skills} | {command.name for command in project.commands}
    skills = [_with_files(files, skill) for skill in reader.skills.values() if skill.name not in taken]
    skill_files = {path: files.text(path) or "" for skill in skills for path in skill.files}
    shared_files = {file.file for file in project.instructions}
    shared_rules = {rule.id for rule in rules_in(plan.policy_sets)}
    return PersonalSetup(
        instructions=tuple(file for file in instructions if file.file not in shared_files),
        skills=tuple(skills),
        skill_files=skill_files,
        commands=tuple(command for command in reader.commands.values() if command.name not in taken),
        rules=tuple((rule.action, rule.text) for rule in rules if rule.rule().id not in shared_rules),
        warnings=tuple(problem for problem in files.problems if files.is_only_personal(problem.file)),
        left_behind=left_behind(files.root, files.home),
    )


def _rules(files: "_PersonalFiles") -> list[WrittenPermission]:
    own_settings = f"{files.home}/.claude/settings.json"
    rules = []
    for path in (own_settings, f"{files.root}/.claude/settings.json", f"{files.root}/.claude/settings.local.json"):
        settings = parse_settings(files, path, files.text(path))
        for rule in permissions.from_claude(files, settings):
            if path == own_settings:  # There, a path with one `/` starts at ~/.claude.
                rule = rule._replace(text=re.sub(r"^(Read|Edit)\(/(?!/)", r"\1(~/.claude/", rule.text))
            rules.append(rule)

    for path in files.list(f"{files.home}/.codex/rules"):
        if path.endswith(".rules"):
            rules += permissions.from_codex(files, path, files.text(path) or "")
    return rules


def _instructions(files: "_PersonalFiles", rules: list[WrittenPermission]) -> list[InstructionFile]:
    """The project's own are read again, for what they import that a plan may not hold."""
    denials = [parse_rule(rule.text) for rule in rules if rule.hides_files]
    root = str(files.root)

    def is_denied(path: str) -> bool:
        return any(rule.covers_file(files.shown(path), root) for rule in denials)

    reader = InstructionReader(files, is_denied)
    reader.add_folder(root)
    for folder in RULE_FOLDERS:
        reader.add_rules(f"{root}/{folder}")
    reader.add_file(f"{root}/CLAUDE.local.md")
    for folder in _committed_folders(files.root):
        reader.add_file(f"{root}/{folder}/CLAUDE.local.md", paths=(f"{globs.literal(folder)}/**",))
    for folder in _OWN_FOLDERS:
        reader.add_folder(f"{files.home}/{folder}")
    reader.add_rules(f"{files.home}/.claude/rules")
    return [file.but(file=files.shown(file.file)) for file in reader.found]


def _committed_folders(root: Path) -> list[str]:
    """Only these are searched, since the others may be huge and hold other people's files, as `node_modules` does."""
    listing = git(root, "ls-tree", "-rdz", "HEAD", check=False)
    entries = [entry.partition("\t") for entry in listing.split("\0")]
    return [path for about, _, path in entries if " tree " in about]  # A submodule is listed as a commit.


def _with_files(files: "_PersonalFiles", skill: Skill) -> Skill:
    beside = [path for path in walk(files, skill.folder) if path != f"{skill.folder}/SKILL.md"]
    return skill.but(files=tuple(path for path in beside if files.text(path)))


class _PersonalFiles:
    """Files on disk, by absolute paths.

    An agent can write in the workspace. So what lies there may lead only to the workspace, or to Markdown in the
    vendors' folders of the person's home. A file of credentials is never read.
    """

    def __init__(self, root: Path, home: Path) -> None:
        self.root = root
        self.home = home
        self.problems: list[Diagnostic] = []

    def text(self, path: str) -> str | None:
        if not os.path.isfile(path) or not self._may_lead_to(path, path):
            return None
        try:
            with open(path, "rb") as file:
                data = file.read(MAX_BYTES + 1)
            text = decode(data, path)
        except (OSError, UnreadableFile):
            text = None

        if text is not None and len(data) <= MAX_BYTES and "\0" not in text:
            return text
        if path.endswith((".md", ".json", ".rules")):
            problem = f"this is not readable UTF-8 text of at most {MAX_BYTES:,} bytes"
            may_hold_rules = path.endswith((".rules", "settings.json", "settings.local.json"))
            self.report(Place(path).problem("unreadable", problem, severity="error" if may_hold_rules else "warning"))
        return None

    def list(self, folder: str) -> list[str]:
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            return []
        return [f"{folder}/{name}" for name in names if name[0] != "." and name not in CLUTTER]

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def real(self, path: str) -> str:
        return os.path.realpath(path)

    def imported(self, at: Place, written: str) -> str | None:
        if written.startswith("~/"):
            written = f"{self.home}{written[1:]}"
        path = os.path.normpath(os.path.join(os.path.dirname(at.file), written))
        if not os.path.isfile(path):
            return None
        if not self._may_lead_to(at.file, path):
            warn(self, at, f"`@{self.shown(path)}` is not imported, since it is hidden from agents")
            return None
        return path

    def report(self, problem: Diagnostic) -> None:
        self.problems.append(problem)

    def shown(self, path: str) -> str:
        """As rules see it: from the workspace, or else from `~`."""
        if Path(path).is_relative_to(self.root):
            return os.path.relpath(path, self.root)
        if Path(path).is_relative_to(self.home):
            return f"~/{os.path.relpath(path, self.home)}"
        return path

    def is_only_personal(self, path: str) -> bool:
        """The problems of the project's other files were reported with the plan."""
        return not Path(path).is_relative_to(self.root) or ".local." in os.path.basename(path)

    def _may_lead_to(self, start: str, path: str) -> bool:
        real = Path(self.real(path))
        if is_key_file(str(real)) or ".git" in real.parts:
            return False

        spellings = (Path(start), Path(self.real(start)))
        if real.is_relative_to(self.root) or not any(each.is_relative_to(self.root) for each in spellings):
            return True
        return real.suffix == ".md" and (self._is_own(Path(path)) or self._is_own(real))

    def _is_own(self, path: Path) -> bool:
        return any(path.is_relative_to(self.home / folder) for folder in _OWN_FOLDERS)
