"""git's command line: its global options, its settings, and the commands that it runs in turn."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from omni.policy.shell.options import GLOBAL_OPTIONS, parse
from omni.policy.shell.values import ANY, LATER, Unknown, join, shape, shaped
from omni.policy.shell.wrappers import Inner

_RUNS_TEXT = re.compile(
    r"core\.(pager|editor|sshcommand|fsmonitor|askpass)|sequence\.editor|diff\.external|pager\..*|credential\..*helper"
    r"|(diff|filter|merge|difftool|mergetool)\..*\.(command|textconv|clean|smudge|process|driver|cmd)"
)
_RUNS_VARIABLE = re.compile(r"(GIT_)?(PAGER|EDITOR)|GIT_(SEQUENCE_EDITOR|SSH_COMMAND|EXTERNAL_DIFF)")
_SCRIPT_OPTIONS = {
    "rebase": "-x --exec",
    "difftool": "-x --extcmd",
    "filter-branch": "--tree-filter --index-filter --env-filter --msg-filter --commit-filter --setup",
    **dict.fromkeys(("clone", "fetch", "pull", "ls-remote"), "--upload-pack"),
    "push": "--receive-pack --exec",
}


@dataclass(frozen=True)
class GitCall:
    before: Sequence[str]
    subcommand: str
    args: Sequence[str]
    settings: dict[str, str]
    """From `-c`, `--config-env` and the environment, by lower-case key. `ANY` is the key of one that is not known."""
    dirs: Sequence[str]
    """Each `-C`."""
    elsewhere: Sequence[str]
    """`--git-dir` and `--work-tree`, as options or variables."""

    @classmethod
    def of(cls, args: Sequence[str], env: Mapping[str, str]) -> "GitCall":
        given = parse(args, GLOBAL_OPTIONS["git"], leading=True)
        pairs = [shape(setting).partition("=")[::2] for setting in given.values("-c")]
        for setting in given.values("--config-env"):
            key, _, variable = shape(setting).partition("=")
            pairs.append((key, shape(env.get(variable, ANY))))
        for name in env:
            if name.startswith("GIT_CONFIG_KEY_"):
                pairs.append((shape(env[name]), shape(env.get(name.replace("KEY", "VALUE"), ANY))))
        pairs += [(ANY, ANY)] * ("GIT_CONFIG_PARAMETERS" in env)
        settings = {ANY if ANY in key else key.lower(): shaped(value) for key, value in pairs}
        elsewhere = given.values("--git-dir", "--work-tree")
        elsewhere += [env[name] for name in ("GIT_DIR", "GIT_WORK_TREE") if name in env]
        subcommand, *rest = given.operands or [""]
        return cls(args[: len(args) - len(given.operands)], subcommand, rest, settings, given.values("-C"), elsewhere)

    def stored(self) -> dict[str, str]:
        """The setting that a `git config` call stores."""
        if self.subcommand != "config":
            return {}
        operands = parse(self.args, ("-f", "--file", "--type", "--comment")).operands
        operands = operands[operands[:1] == ["set"] :]
        return {operands[0].lower(): operands[1]} if len(operands) > 1 else {}

    def expand(self, alias: str) -> Inner:
        """This call, with `alias` as the meaning of its subcommand."""
        if alias.startswith("!") or isinstance(alias, Unknown):
            return Inner(self.args, script=join([shaped(shape(alias).removeprefix("!")), ' "$@"']))
        try:
            return Inner(["git", *self.before, *shlex.split(alias), *self.args])
        except ValueError:
            return Inner(script=Unknown(alias))

    def inner(self, env: Mapping[str, str], stored: Mapping[str, str]) -> list[Inner]:
        """What git runs for this call, given the settings that the line has `stored`."""
        settings = {**stored, **self.settings}
        texts = [value for key, value in (self.settings | self.stored()).items() if _RUNS_TEXT.fullmatch(key)]
        texts += [text for name, text in env.items() if _RUNS_VARIABLE.fullmatch(name)]
        valued = _SCRIPT_OPTIONS.get(self.subcommand, "").split()
        texts += parse(self.args, valued).values(*valued)
        operands = parse(self.args, (), leading=True).operands
        if (self.subcommand, *operands[:1]) in (("submodule", "foreach"), ("bisect", "run")):
            texts.append(join(parse(operands[1:], (), leading=True).operands, " "))
        inner = [
            Inner(script=shaped(shape(t).removeprefix("!"))) for t in texts if t not in ("true", "false", ":", "cat")
        ]
        if ANY in settings or any(key.startswith(("help.autocorrect", "include")) for key in settings):
            inner.append(Inner(script=Unknown("git's settings")))
        if self.subcommand == "subtree" and "push" in self.args:
            inner.append(Inner(["git", "push", *parse(self.args, ("-P", "--prefix")).operands[1:]]))
        if (alias := settings.get(f"alias.{self.subcommand.lower()}")) and alias.split()[:1] != [self.subcommand]:
            inner.append(self.expand(alias))
        for key, alias in self.stored().items():
            if key.startswith("alias."):
                body = GitCall((), "", [LATER], {}, (), ()).expand(alias)
                inner.append(Inner(body.argv, body.script, deferred=True))
        return inner
