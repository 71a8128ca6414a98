"""Which outside variables a function's code reads and assigns, told from its bytecode."""

import dis
import functools
from dataclasses import dataclass
from types import CodeType

# `co_names` will not do, as it holds the names of attributes too. The body of a class that is
# defined inside a function reads globals by the second and third of these.
_READS_GLOBAL = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_ASSIGNS_GLOBAL = {"STORE_GLOBAL", "DELETE_GLOBAL"}
_ASSIGNS_CELL = {"STORE_DEREF", "DELETE_DEREF"}


@dataclass(frozen=True, slots=True)
class Usage:
    """The names that some code uses, with its comprehensions, inner functions and classes."""

    reads_globals: frozenset[str]
    assigns_globals: frozenset[str]
    assigns_nonlocals: frozenset[str]


@functools.lru_cache(maxsize=4096)
def usage_of(code: CodeType) -> Usage:
    reads_globals: set[str] = set()
    assigns_globals: set[str] = set()
    assigns_cells: set[str] = set()
    for instruction in dis.get_instructions(code):
        if instruction.opname in _READS_GLOBAL:
            reads_globals.add(instruction.argval)
        elif instruction.opname in _ASSIGNS_GLOBAL:
            assigns_globals.add(instruction.argval)
        elif instruction.opname in _ASSIGNS_CELL:
            assigns_cells.add(instruction.argval)

    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = usage_of(constant)
            reads_globals |= inner.reads_globals
            assigns_globals |= inner.assigns_globals
            assigns_cells |= inner.assigns_nonlocals

    # The other cells are this code's own locals, which each run makes anew.
    assigns_nonlocals = assigns_cells.intersection(code.co_freevars)
    return Usage(frozenset(reads_globals), frozenset(assigns_globals), frozenset(assigns_nonlocals))
