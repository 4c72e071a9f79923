"""A project's skills and slash commands."""

import re
import tomllib
from collections.abc import Iterable
from posixpath import basename, join, relpath, splitext

from omni.core.plan import Origin, Skill
from omni.core.project import SlashCommand
from omni.core.text import one_line
from omni.plan.resolver.project.files import SetupFiles, walk, warn
from omni.plan.resolver.project.markdown import Page, read_page
from omni.spec.place import Place

SKILL_FOLDERS = (
    ".claude/skills",
    ".agents/skills",
    ".codex/skills",
    ".gemini/skills",
    ".opencode/skills",
    ".opencode/skill",
    ".qwen/skills",
    ".kimi-code/skills",
    ".github/skills",
    ".cursor/skills",
)
COMMAND_FOLDERS = (".claude/commands", ".gemini/commands", ".opencode/commands", ".opencode/command", ".qwen/commands")
MAX_DESCRIPTION = 1536
_WITHOUT_EFFECT = ("model", "effort", "context", "agent", "hooks", "paths", "disallowed-tools", "shell", "subtask")
_INLINE_COMMAND = re.compile(r"(?<!\S)!(`[^`\n]+`|\{)|^```!", re.MULTILINE)
_COUNT_FROM_ONE = (".opencode/commands", ".opencode/command", ".codex/prompts")
"""Where `$1` is the first argument. For Claude Code, and in a plan, that is `$0`."""
_POSITION = re.compile(r"\$([1-9])(?!\d)")
_RUN_THEM = "Each command above that is marked with `!` has not been run. Run it first, and use its output there."


class SkillReader:
    """Collects skills and commands by name. Of two with one name, the first counts."""

    def __init__(self, files: SetupFiles) -> None:
        self.skills: dict[str, Skill] = {}
        self.commands: dict[str, SlashCommand] = {}
        self.origins: dict[str, Origin] = {}
        self._files = files

    def add_skills(self, folders: Iterable[str]) -> None:
        for folder in folders:
            for path in self._files.list(folder):
                self._add_skill(path)

    def add_commands(self, folders: Iterable[str]) -> None:
        """A command in a subfolder is called `subfolder:name`."""
        for folder in folders:
            for path in walk(self._files, folder):
                stem, suffix = splitext(relpath(path, folder))
                page = self._command_page(path, suffix)
                if not page:
                    continue
                body = _body(page)
                if folder.endswith(_COUNT_FROM_ONE):
                    body = _POSITION.sub(lambda found: f"${int(found[1]) - 1}", body)
                self._add_command(_name(stem.replace("/", ":")), page, body)

    def _add_skill(self, folder: str) -> None:
        manifest = join(folder, "SKILL.md")
        page = self._page(manifest)
        if page is None:
            has_manifest = manifest in self._files.list(folder)
            if self._files.is_folder(folder) and not has_manifest:
                warn(self._files, Place(folder), "this skill has no SKILL.md", "Add one, spelled in capitals.")
            return

        name = _name(basename(folder))
        body = _body(page).replace("${CLAUDE_SKILL_DIR}", folder)
        if page.flag("disable-model-invocation"):
            self._add_command(name, page, f"{body}\n\nThe files of this skill are in {folder}.")
            return

        skill = Skill(name=name, description=_description(page), body=body, folder=folder)
        first = self.skills.setdefault(name, skill)
        self._note_origin(f"skill/{name}", manifest, differs=first.body.replace(first.folder, folder) != body)

    def _add_command(self, name: str, page: Page, body: str) -> None:
        arguments = tuple(page.items("arguments"))
        command = SlashCommand(name=name, description=_description(page), body=body, arguments=arguments)
        first = self.commands.setdefault(name, command)
        self._note_origin(f"command/{name}", page.front.file, differs=first.body != body)

    def _note_origin(self, key: str, file: str, *, differs: bool) -> None:
        first = self.origins.setdefault(key, Origin(file=file, line=1))
        if differs:
            warn(self._files, Place(file), f"{first.file} has the same name and is used instead", "Rename one.")

    def _page(self, path: str) -> Page | None:
        text = self._files.text(path)
        if text is None:
            return None

        page = read_page(text, path)
        keys = [key for key in _WITHOUT_EFFECT if page.front.has(key)]
        if keys:
            warn(self._files, page.front / keys[0], f"omni does not honour `{'`, `'.join(keys)}` here")
        return page

    def _command_page(self, path: str, suffix: str) -> Page | None:
        if suffix == ".md":
            return self._page(path)
        text = self._files.text(path) if suffix == ".toml" else None
        if text is None:
            return None

        try:
            table = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            warn(self._files, Place(path), f"this command is left out, since it is not valid TOML: {error}")
            return None
        prompt = str(table.get("prompt", "")).replace("\0", "")
        return Page(Place(path, table), prompt.replace("{{args}}", "$ARGUMENTS"), 1)


def _name(written: str) -> str:
    return re.sub(r"[^\w.:-]", "-", written)


def _description(page: Page) -> str:
    """By default, the first paragraph."""
    description = page.text("description") or page.body.strip().partition("\n\n")[0].lstrip("# ")
    return one_line(f"{description} {page.text('when_to_use')}".strip(), MAX_DESCRIPTION)


def _body(page: Page) -> str:
    """The model is asked to run a prompt's inline commands itself, so that each gets a verdict."""
    body = page.body.strip().replace("${CLAUDE_PROJECT_DIR}", ".")
    if _INLINE_COMMAND.search(body):
        return f"{body}\n\n{_RUN_THEM}"
    return body
