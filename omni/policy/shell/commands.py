"""The simple commands of a line, and whether they match a pattern such as `git push --force`."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache

from omni.policy.shell.options import GLOBAL_OPTIONS, ONE_DASH, SYNONYMS, flag
from omni.policy.shell.values import Truth, Unknown, all_of, any_of, equals, splits, starts


@dataclass(frozen=True)
class Command:
    """Any string in here may be an `Unknown`."""

    program: str
    """Without its directory."""
    args: tuple[str, ...] = ()
    cwd: str = "."
    writes: tuple[str, ...] = ()
    """Targets of redirections and of common file programs (`tee`, `cp`, `rm`), joined to `cwd`."""
    wrappers: tuple["Command", ...] = ()
    """What it runs through, outermost first: `sudo`, `xargs`, `sh -c`."""
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Variables that the line has set for it."""
    unreadable: str = ""
    """Why this could be any command at all."""
    deferred: bool = False
    """The body of a function or alias that the line defines, and that may be called later."""

    @property
    def known(self) -> bool:
        """Whether `program` and `args` are exactly what will run."""
        return not any(isinstance(word, Unknown) for word in (self.program, *self.args))

    @property
    def text(self) -> str:
        return " ".join((self.program, *self.args))

    def runs(self, pattern: str) -> Truth:
        """Whether this, or a wrapper round it, is the pattern's program with its subcommands and options."""
        found = self._matches(*(wanted := _parse(pattern)))
        if self.wrappers:
            found = any_of([found, *(wrapper._matches(*wanted) for wrapper in self.wrappers)])
        return None if found and self.deferred else found

    def _matches(self, program: str, operands: tuple[str, ...], options: tuple[str, ...]) -> Truth:
        if self.unreadable:
            return None
        named = _same(self.program, program)
        if named is False and not (program in ("python", "pip") and re.fullmatch(program + r"[\d.]+", self.program)):
            return False
        checks = [self._has_operands(program, operands), *(self._has_option(program, o) for o in options)]
        return all_of([None if named is None else True, *checks])

    def _has_option(self, program: str, option: str) -> Truth:
        name, _, value = option.partition("=")
        if value:
            apart = (all_of([equals(a, name), _same(b, value)]) for a, b in zip(self.args, self.args[1:], strict=False))
            return any_of([*apart, *(_same(arg, option) for arg in self.args)])
        if program in ONE_DASH:
            return any_of(any_of([equals(arg, name), starts(arg, name + "=")]) for arg in self.args)
        names = [name] if name.startswith("--") else [f"-{letter}" for letter in name[1:]]
        groups = [group for key, group in SYNONYMS if key[0] == program and set(key[1:]) <= set(self.args)]
        return all_of(flag(self.args, *next((g for g in groups if name in g), (name,))) for name in names)

    def _has_operands(self, program: str, wanted: Sequence[str]) -> Truth:
        """Words must be the first operands, in order. A path or a glob may be any later one."""
        valued = GLOBAL_OPTIONS.get(program, ())
        # Each state is a way to read the arguments so far: (words matched, the next is an option's value) -> certain.
        states = {(0, False): True}
        for index, arg in enumerate(self.args):
            following: dict[tuple[int, bool], bool] = {}
            for (matched, is_value), certain in states.items():
                moves = [(matched, False, True)]
                if splits(arg) and matched < len(wanted):
                    moves.append((len(wanted), False, False))
                elif matched < len(wanted) and not is_value:
                    closed = program == "git" and matched == 0
                    moves = _moves(arg, matched, wanted[matched], valued, closed or arg == "--")
                    moves += [(matched, False, True)] * (index == 0 and program == "cargo" and arg.startswith("+"))
                for count, value_next, sure in moves:
                    following[count, value_next] = following.get((count, value_next), False) or (certain and sure)
            states = following
        return any_of(certain or None for (matched, _), certain in states.items() if matched == len(wanted))


@dataclass(frozen=True)
class Line:
    commands: tuple[Command, ...] = ()
    """In order of execution, wrappers peeled."""

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(path for command in self.commands for path in command.writes))

    @property
    def unreadable(self) -> bool:
        return any(command.unreadable for command in self.commands)

    @property
    def text(self) -> str:
        """As it could be typed, without wrappers and redirections."""
        return " && ".join(shlex.join((c.program, *c.args)) if c.known else c.text for c in self.commands)

    def runs(self, pattern: str) -> Truth:
        return any_of(command.runs(pattern) for command in self.commands)


def _moves(arg: str, matched: int, want: str, valued: Sequence[str], closed: bool) -> list[tuple[int, bool, bool]]:
    """How one argument can be read. With `closed`, no option outside `valued` takes a value."""
    moves = []
    option = starts(arg, "-")
    if option is not False:
        moves.append((matched, arg in valued, bool(option)))
        if arg not in valued and "=" not in arg and not (closed and option):
            moves.append((matched, True, False))
    if not option:
        if (same := _same(arg, want)) is not False:
            moves.append((matched + 1, False, bool(same)))
        if not re.fullmatch(r"[\w:-]+\*?", want):
            moves.append((matched, False, True))
    return moves


def _same(word: str, pattern: str) -> Truth:
    if not isinstance(word, Unknown):
        return word == pattern or fnmatchcase(word, pattern)
    if "*" in pattern or "?" in pattern:
        return True if pattern == "*" else None if starts(word, re.split(r"[*?]", pattern)[0]) is not False else False
    return equals(word, pattern)


@lru_cache(maxsize=65536)
def _parse(pattern: str) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    words = shlex.split(pattern)
    if not words:
        raise ValueError("runs() needs a program's name")
    options = tuple(word for word in words[1:] if word.startswith("-") and word.strip("-"))
    return words[0].rpartition("/")[2], tuple(word for word in words[1:] if not word.startswith("-")), options
