"""What can be certain to be wrong in an expression, and how to tell it.

No constant is ever shown, and no key of a dict that a path goes through: either may be a secret.
Leaving them out also makes a mistake the same one, whatever values a query is built with.
"""

from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import TypeAlias

from localsync._values.limits import brief
from localsync._values.outlines import Outline, types_in
from localsync._values.value_types import ValueTypes

_LONGEST_NAME = 100
_CONSEQUENCES = {
    **dict.fromkeys(["==", "!=", "is_in"], "they are never equal"),
    "after": "the page begins in the wrong place",
    "contains": "the first never contains the second",
}


@dataclass(frozen=True)
class NoSuchField:
    owner: str
    """The expression whose value lacks it."""
    outline: Outline
    step: str | int

    @property
    def identity(self) -> object:
        return self.owner, spell_step(self.step, is_field=isinstance(self.step, str))

    def describe(self) -> str:
        names = dict.fromkeys(spell_name(form.name) for form in self.outline if form.name)
        owner = " or ".join(names) or _either(types_in(self.outline))
        if isinstance(self.step, int):
            return f"{self.owner} is {owner}, which has no items by number"
        path = self.owner + spell_step(self.step, is_field=True)
        return f"it reads {path}, but {owner} has no field {brief(self.step)}{self._hint()}"

    def _hint(self) -> str:
        for form in self.outline:
            if self.step in form.renamed:
                stored = form.renamed[str(self.step)]
                return f"; queries know it by its stored name, {brief(stored)}"
        names = [name for form in self.outline for name in form.fields]
        if not names:
            return ""
        wanted = str(self.step)[:_LONGEST_NAME].lower()
        nearest = max(names, key=lambda name: SequenceMatcher(None, wanted, name.lower()).ratio())
        return f"; the nearest is {brief(nearest)}"


@dataclass(frozen=True)
class Mismatch:
    op: str
    operands: tuple[str | None, str | None]
    """None stands for a constant."""
    types: tuple[ValueTypes, ValueTypes]

    @property
    def identity(self) -> object:
        return self.op, self.operands

    def describe(self) -> str:
        first, second = (
            f"{operand or 'a constant'} ({_either(types)})"
            for operand, types in zip(self.operands, self.types, strict=True)
        )
        consequence = _CONSEQUENCES.get(self.op, "the result is always null")
        return f"`{self.op}` is given {first} and {second}, so {consequence}"


Mistake: TypeAlias = NoSuchField | Mismatch


def spell_step(step: str | int, *, is_field: bool) -> str:
    if not is_field:
        return "[...]"
    return f".{step}" if _is_plain(step) else f"[{brief(step)}]"


def spell_name(name: str) -> str:
    return name if _is_plain(name) else brief(name)


def _is_plain(name: str | int) -> bool:
    is_short = isinstance(name, str) and len(name) <= _LONGEST_NAME
    return is_short and str(name).isidentifier() and str(name).isprintable()


def _either(types: ValueTypes) -> str:
    return " or ".join(types)
