"""A change, its effect on what an agent may do, and the ways of comparing that every setting shares."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import SequenceMatcher, unified_diff
from math import inf
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from omni.core.model import Frozen
from omni.core.plan import Origin

Effect = Literal["unchanged", "neutral", "narrows", "widens", "mixed", "unknown"]
Op = Literal["+", "-", "~"]
GATED: tuple[Effect, ...] = ("widens", "mixed", "unknown")
"""What `--fail-on widen` stops."""
CONTEXT_WORDS, MAX_WORD_DIFF = 6, 50_000


@dataclass(frozen=True, slots=True)
class Change:
    op: Op
    kind: str
    subject: str
    effect: Effect
    note: str = ""
    details: tuple[str, ...] = ()
    """The text that changed. A line's first character is `+`, `-`, a space, or `~` for a word diff."""
    file: str = ""
    line: int = 0
    within: str = ""
    """The sub-agent or terminal that it belongs to."""

    def at(self, origin: Origin | None) -> "Change":
        return replace(self, file=origin.file, line=origin.line) if origin and self.op != "-" else self

    def inside(self, name: str) -> "Change":
        return replace(self, within=f"{name}/{self.within}" if self.within else name)


type Changes = Iterator[Change]


def combine(effects: Iterable[Effect]) -> Effect:
    """A certain widening outranks a doubt, and a doubt outranks a narrowing."""
    seen = set(effects)
    if "mixed" in seen or {"widens", "narrows"} <= seen:
        return "mixed"
    order: tuple[Effect, ...] = ("widens", "unknown", "narrows", "neutral")
    return next((effect for effect in order if effect in seen), "unchanged")


def spell(value: object) -> str:
    if isinstance(value, str) or value is None:
        return value or "none"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(to_jsonable_python(value), ensure_ascii=False, sort_keys=True)


def same(old: object, new: object) -> bool:
    """Equality as a rule sees it: to Python alone, `true`, `1` and `1.0` are one value."""
    return old is new or (old == new and (old in ((), {}) or isinstance(old, str) or spell([old]) == spell([new])))


def differing(old: Frozen, new: Frozen) -> list[str]:
    return [name for name in type(new).model_fields if not same(getattr(old, name, None), getattr(new, name))]


def paired[T](old: Iterable[T], new: Iterable[T], key: Callable[[T], str]) -> Iterator[tuple[str, T | None, T | None]]:
    """Items matched by name, in the new order with the removed ones last. Those that share a name match in turn."""
    waiting: dict[str, list[T]] = {}
    for item in old:
        waiting.setdefault(key(item), []).append(item)
    for item in new:
        yield key(item), waiting[key(item)].pop(0) if waiting.get(key(item)) else None, item
    yield from ((name, item, None) for name, items in waiting.items() for item in items)


def entries[T](old: Mapping[str, T], new: Mapping[str, T]) -> Iterator[tuple[str, T | None, T | None]]:
    """The keys whose values differ, with both values."""
    for key in {**new, **old}:
        if (key in old) != (key in new) or not same(old[key], new[key]):
            yield key, old.get(key), new.get(key)


def op_of(old: object, new: object) -> Op:
    return "+" if old in (None, "", (), {}) else "-" if new in (None, "", (), {}) else "~"


def setting(kind: str, name: str, old: object, new: object, effect: Effect, note: str = "") -> Change:
    op = op_of(old, new)
    value = {"+": spell(new), "-": spell(old), "~": f"{spell(old)} → {spell(new)}"}[op]
    return Change(op, kind, f"{name} {value}".strip(), effect, note)


def limit(old: float | None, new: float | None) -> Effect:
    """None is no limit."""
    return "widens" if (inf if new is None else new) > (inf if old is None else old) else "narrows"


def grant(granted: object) -> Effect:
    return "widens" if granted else "narrows"


def switched(_: bool, on: bool) -> Effect:
    return grant(on)


type Judges = Mapping[str, Effect | Callable[[Any, Any], Effect]]


def fields(
    kind: str,
    name: str,
    old: Frozen,
    new: Frozen,
    judges: Judges,
    but: Iterable[str] = (),
    origins: Mapping[str, Origin] = {},
) -> Changes:
    """One change for each field that differs. The effect of a field that has no judge is unknown."""
    for field in differing(old, new):
        if field not in but:
            was, now, judge = getattr(old, field, None), getattr(new, field), judges.get(field, "unknown")
            change = setting(kind, f"{name} {field}", was, now, judge if isinstance(judge, str) else judge(was, now))
            yield (replace(change, op="~") if name and change.op != "-" else change).at(origins.get(field))


def members[T](
    kind: str, old: Iterable[T], new: Iterable[T], covers: Callable[[T, T], bool] = lambda a, b: a == b
) -> Iterator[tuple[T, Change]]:
    """Changes to a list of grants. One that another grant covers changes nothing."""
    was, now = list(dict.fromkeys(old)), list(dict.fromkeys(new))
    sides: tuple[tuple[Op, list[T], list[T]], ...] = (("+", now, was), ("-", was, now))
    for op, items, others in sides:
        for item in items:
            if item not in others:
                wider = next((other for other in others if covers(other, item)), None)
                effect = grant(op == "+") if wider is None else "neutral"
                yield item, Change(op, kind, str(item), effect, "" if wider is None else f"within {wider}")


def line_diff(old: str, new: str) -> tuple[str, ...]:
    lines = list(unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=2))[3:]
    return tuple(" …" if line.startswith("@@") else line for line in lines)


def word_diff(old: str, new: str) -> tuple[str, ...]:
    """A line for each edit, marked as git does: `[-removed-]{+added+}`."""
    lines: list[str] = []
    was, now = old.splitlines(), new.splitlines()
    # Lines are matched first, because matching the words of a long text takes quadratic time.
    for tag, a, b, c, d in SequenceMatcher(None, was, now).get_opcodes():
        if tag == "replace" and sum(map(len, was[a:b] + now[c:d])) < MAX_WORD_DIFF:
            lines += _edits(" ".join(was[a:b]).split(), " ".join(now[c:d]).split())
        elif tag != "equal":
            lines += [f"-{line}" for line in was[a:b] if line] + [f"+{line}" for line in now[c:d] if line]
    return tuple(lines)


def _edits(was: list[str], now: list[str]) -> Iterator[str]:
    for group in SequenceMatcher(None, was, now).get_grouped_opcodes(CONTEXT_WORDS):
        parts = []
        for tag, a, b, c, d in group:
            removed, added = " ".join(was[a:b]), " ".join(now[c:d])
            parts.append(added if tag == "equal" else f"[-{removed}-]" * (a < b) + f"{{+{added}+}}" * (c < d))
        yield "~" + "… " * (group[0][3] > 0) + " ".join(parts) + " …" * (group[-1][4] < len(now))
