"""What it means that the server stopped at a mutation: a refusal, a retry, or a failure. No I/O.

Only what is wrong with the mutation itself refuses it. Whatever someone could mend on the server,
such as a grant, is a failure, so the write waits. Errors are told apart by their code and by the
function that raised them, since their text depends on the server's language.
"""

from collections.abc import Sequence
from typing import NamedTuple

import psycopg

from localsync._postgres import failures
from localsync._postgres.batch import Stop
from localsync._postgres.refusals import outside
from localsync._postgres.steps import Step
from localsync._replication.refusals import conflict, exists, refuse
from localsync._values.mutations import Refusal

_INVALID = (
    "21",  # a subquery that finds several rows for this value
    "22",  # a value that does not fit
    "23",  # a constraint
    "27",  # a trigger's change to a row that is being changed
    "428C9",  # a value for a column that is always an identity
    "44",  # a view's check, in a trigger
    "54",  # too large, as for an index
    "P0",  # PL/pgSQL's own, such as a failed ASSERT
)
_NO_PRIVILEGE = "42501"
_NOT_THE_VALUES_FAULT = (_NO_PRIVILEGE, "3F000", "55")  # a grant, a schema, a lock
_SEARCH_PARSERS = ("tsquery.c", "tsvector_parser.c")  # whose errors have the code of bad SQL
_LONGEST_MESSAGE = 2000  # the server quotes a bad value whole, and a refusal is kept for good

_PROBLEMS = {
    "gone": ("gone", "the server has no row with this key, or it is out of sight"),
    "withheld": ("forbidden", "a policy of the server forbids changing this row"),
    "hidden": ("forbidden", "the key belongs to a row that is out of sight"),
    "unissued": (
        "invalid",
        "the table's sequence has yet to give out this key; draw it by nextval, or use UUID keys",
    ),
}


class Verdict(NamedTuple):
    refusal: Refusal
    may_be_a_race: bool = False
    """A row that another transaction made just then looks the same, so try again first."""


def judge(stop: Stop, step_number: int, steps: Sequence[Step]) -> Verdict | None:
    """None if the mutation is not to blame."""
    step = steps[step_number] if step_number < len(steps) else None
    if step is not None and stop.verdict is not None:
        return _of_our_own(step, stop.verdict, stop.differs or ())
    if stop.error is None:
        return None
    if step is not None and _is_a_taken_key(step, stop.error):
        return _of_our_own(step, "hidden" if step.shape.action == "put" else "exists", ())
    code = _code_of(stop.error, step)
    if code is None:
        return None
    return Verdict(_of_the_server(stop.error, code, step or _only_step_on(stop.error, steps)))


def _of_our_own(step: Step, verdict: str, differs: Sequence[bool]) -> Verdict:
    if verdict in step.refusals:
        return Verdict(step.refusals[verdict])
    if verdict == "outside":
        return Verdict(outside(step.patch, step.shape.store.entry.scope_column or ""))
    if verdict == "conflict":
        has_changed = dict(zip(step.shape.fields, differs, strict=True))
        names = [name for name in step.patch.expect if has_changed.get(name)]
        return Verdict(conflict(step.patch, names))
    if verdict == "exists":
        return Verdict(exists(step.patch))
    refusal = refuse(step.patch, *_PROBLEMS[verdict])
    return Verdict(refusal, may_be_a_race=verdict in ("withheld", "hidden"))


def _is_a_taken_key(step: Step, error: psycopg.Error) -> bool:
    if step.shape.action not in ("insert", "put"):
        return False
    constraint = (error.diag.schema_name, error.diag.constraint_name)
    is_unique = isinstance(error, psycopg.errors.UniqueViolation)
    return is_unique and constraint in step.shape.store.relation.key_constraints


def _code_of(error: psycopg.Error, step: Step | None) -> str | None:
    sqlstate = error.sqlstate or ""
    if sqlstate in ("40001", "40P01"):
        return None
    if error.diag.source_function == "ExecWithCheckOptions":
        return "forbidden"  # a policy, with a missing grant's code
    if error.diag.source_function == "typenameType":
        return None  # a type is gone
    if error.diag.source_file in _SEARCH_PARSERS:
        return "invalid"
    if error.diag.source_function == "exec_stmt_raise":
        return "forbidden" if sqlstate == _NO_PRIVILEGE else "invalid"
    if step is not None and step.shape.action == "parse":
        is_ours = failures.will_pass(error) or sqlstate.startswith(_NOT_THE_VALUES_FAULT)
        return None if is_ours else "invalid"
    return "invalid" if sqlstate.startswith(_INVALID) else None


def _only_step_on(error: psycopg.Error, steps: Sequence[Step]) -> Step | None:
    """A deferred constraint names its table, and not its row."""
    table = (error.diag.schema_name, error.diag.table_name)
    only = None
    for step in steps:
        if (step.shape.store.entry.schema, step.shape.store.entry.name) != table:
            continue
        if only is not None and only.patch.key != step.patch.key:
            return None
        only = step
    return only


def _of_the_server(error: psycopg.Error, code: str, step: Step | None) -> Refusal:
    problem = failures.describe(error, _LONGEST_MESSAGE)
    if step is None:
        return Refusal(code=code, message=problem)
    column = error.diag.column_name
    return refuse(step.patch, code, problem, [column] if column in step.shape.store.visible else ())
