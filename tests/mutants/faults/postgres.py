"""Faults in the PostgreSQL remote: missed changes, and holes in the wall between scopes."""

from dataclasses import replace

from psycopg.sql import SQL

from localsync._postgres import batch, log, outlook, permits, push, repertoire, snapshots, verdicts
from localsync._postgres.stores import Store
from tests.mutants.planting import fault

CHANGES = "tests/postgres/test_changes.py"
MIGRATIONS = "tests/postgres/test_migrations.py"
RECOVERY = "tests/postgres/test_recovery.py"
SCOPES = "tests/postgres/test_scopes.py"
INSTALL = "tests/postgres/test_install.py"
SIZES = "tests/postgres/test_sizes.py"

# No change is missed


@fault(
    "postgres: a late commit is missed",
    f"{CHANGES}::test_transactions_that_end_in_any_order_all_arrive",
    around=snapshots.ended_between,
)
def forget_who_was_open(real, earlier, later):
    return real(snapshots.Snapshot(earlier.next, frozenset()), later)


@fault(
    "postgres: a cursor outlives a crash",
    f"{RECOVERY}::test_a_crash_loses_no_answered_write_and_leaves_no_lost_row",
    around=outlook.is_in_history,
)
def trust_any_epoch(real, cursor, state):
    return real(cursor, replace(state, epochs={cursor.epoch}))


@fault(
    "postgres: a cursor outlives its part of the log",
    f"{RECOVERY}::test_the_log_trims_itself_and_only_who_was_away_for_longer_loads_afresh",
    around=outlook.is_in_history,
)
def overlook_the_horizon(real, cursor, state):
    return real(cursor, replace(state, horizon=0))


@fault(
    "postgres: a truncate is missed",
    f"{CHANGES}::test_a_truncate_reloads_only_its_own_store",
    around=log.wholly_changed,
)
async def none_wholly_changed(real, connection, stores, spans):
    return []


@fault(
    "postgres: a change of columns is missed",
    f"{MIGRATIONS}::test_what_was_written_between_a_migration_and_its_undoing_arrives",
    around=Store.fingerprint,
)
def always_the_same(real, store):
    return "same"


# A scope is a wall


@fault(
    "postgres: a write reaches another scope's row",
    f"{SCOPES}::test_a_write_past_the_scope_is_rejected_and_quotes_no_row",
    around=Store.in_scope,
)
def every_row(real, store):
    return SQL("true")


@fault(
    "postgres: a pull tells another scope's keys",
    f"{SCOPES}::test_it_hears_nothing_of_other_scopes_not_even_keys",
    around=Store.scopes_in_log,
)
def every_scope(real, store):
    return [None]


@fault(
    "postgres: a put goes past allow",
    f"{SCOPES}::test_allow_binds_each_patch_and_a_put_as_what_it_turns_out_to_be",
    around=permits.permit,
)
def no_limits(real, store, patch):
    real(store, patch)
    return permits.Limits()


# Only the answer about a mutation rejects it, and an answer lasts


@fault(
    "postgres: a missing grant rejects a write",
    f"{INSTALL}::test_a_missing_grant_rejects_nothing",
    around=verdicts._code_of,
)
def blame_the_write(real, error, step):
    return real(error, step) or "forbidden"


@fault(
    "postgres: a push answers before the disk has it",
    f"{RECOVERY}::test_a_crash_loses_no_answered_write_and_leaves_no_lost_row",
)
def never_wait_for_the_disk(patch):
    patch.setattr(push, "_BEGIN", SQL("BEGIN"))


# No request costs without bound


@fault(
    "postgres: every shape has its own code",
    f"{SIZES}::test_rows_with_optional_fields_take_a_bounded_number_of_statements",
)
def room_for_all(patch):
    patch.setattr(repertoire, "_ROOM", 10**9)


# Exactly once


@fault(
    "postgres: a push goes on past what a crash undid",
    f"{RECOVERY}::test_a_crash_in_the_middle_of_a_push_passes_no_write_for_accepted",
    around=batch._loop,
)
def follow_nothing(real, access, planned, previous, seconds):
    return real(access, planned, None, seconds)
