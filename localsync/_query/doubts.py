"""Warnings for a query that cannot be right.

As each step is added, its expressions are checked against the outline of the rows that it gets.
With no schema that is `UNKNOWN`, and nothing is done.
"""

import itertools
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from localsync._log import log
from localsync._query.cursors import After
from localsync._query.inference import Inference
from localsync._query.joins import Input
from localsync._query.mistakes import Mistake
from localsync._query.nodes import Node
from localsync._values.limits import brief
from localsync._values.outlines import UNKNOWN, Form, Outline
from localsync._values.records import RowCodec
from localsync._values.rules import Rules
from localsync._values.value_types import ValueType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MOST_FOR_A_STEP = 10
_MOST_REMEMBERED = 4096


def stored_rows(codec: RowCodec) -> Outline:
    return UNKNOWN if codec.schema is None else codec.schema.outline(codec.key)


def check(store: str, rows: Outline, nodes: Iterable[Node], subject: str = "a query") -> None:
    """Warn of the mistakes in some expressions on these rows."""
    if rows is not UNKNOWN:
        inference = Inference(rows)
        for node in nodes:
            inference.outline(node)
        _warn(subject, store, inference.mistakes)


def check_indexes(codec: RowCodec, indexes: list[tuple[Node, ...]]) -> None:
    if indexes:
        check(codec.store, stored_rows(codec), itertools.chain(*indexes), "an index")


def check_rule_fields(codec: RowCodec, rules: Rules) -> None:
    """A rule on a field that the schema lacks would bind nothing."""
    if rules:
        fields = [*itertools.chain(*rules.unique), *filter(None, [rules.expires])]
        nodes = [Node("path", (), (field,)) for field in fields]
        check(codec.store, stored_rows(codec), nodes, "a rule")


def check_step(store: str, rows: Outline, step: tuple[Any, ...]) -> Outline:
    """Warn of the mistakes in a step on these rows, and give the outline of its own."""
    if step[0] == "join":
        _, left, right, other = step
        return _check_join(store, left, rows, right, other.outline)
    if rows is UNKNOWN:
        return rows
    match step:
        case ("where", predicate):
            check(store, rows, [predicate])
        case ("order", terms):
            check(store, rows, [term.node for term in terms])
        case ("after", After() as place):
            _check_place(store, rows, place)
        case ("select", fields):
            return _check_fields(store, rows, {}, fields)
        case ("groups", by, results):
            return _check_fields(store, rows, by, results)
    return rows


def _check_place(store: str, rows: Outline, place: After) -> None:
    """The row should have a value that each term can have. The terms were checked at `order_by`."""
    inference = Inference(rows)
    for term, _ in place.given:
        inference.outline(term)
    inference.mistakes.clear()
    for term, value in place.given:
        if value is not None:
            inference.outline(Node("after", (term, Node("value", (), value))))
    _warn("a query", store, inference.mistakes)


def _check_fields(
    store: str, rows: Outline, checked: Mapping[str, Node], new: Mapping[str, Node]
) -> Outline:
    """A group's own fields were `checked` at `group_by`, which may be on another line."""
    inference = Inference(rows)
    fields = {name: inference.outline(node) for name, node in checked.items()}
    inference.mistakes.clear()
    fields |= {name: inference.outline(node) for name, node in new.items()}
    _warn("a query", store, inference.mistakes)
    return (Form(ValueType.DICT, fields=fields),)


def _check_join(store: str, left: Input, rows: Outline, right: Input, new: Outline) -> Outline:
    if rows is UNKNOWN and new is UNKNOWN:
        return UNKNOWN
    if len(left.names) == 1:
        sides = {left.names[0]: rows}
    else:  # its rows are joined rows already
        sides = {name: rows[0].fields.get(name, UNKNOWN) for name in left.names}
    joined = (Form(ValueType.DICT, fields=sides | {right.names[0]: new}),)
    check(store, joined, [Node("==", pair) for pair in zip(left.on, right.on, strict=True)])
    return joined


def _warn(subject: str, store: str, mistakes: list[Mistake]) -> None:
    if not mistakes or not log.isEnabledFor(logging.WARNING):
        return
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    file, line = frame.f_code.co_filename, frame.f_lineno
    for mistake in mistakes[:_MOST_FOR_A_STEP]:
        if next(_times_met(file, line, store, mistake.identity)) == 0:
            with suppress(Exception):  # of the program's handlers and filters
                log.warning(
                    "%s:%s: %s on %s cannot be right: %s",
                    *(file, line, subject, brief(store), mistake.describe()),
                    stacklevel=level,
                )


@lru_cache(maxsize=_MOST_REMEMBERED)
def _times_met(*mistake: object) -> Iterator[int]:
    """The cache is the memory of what was logged. It keeps the mistakes that keep coming."""
    return itertools.count()
