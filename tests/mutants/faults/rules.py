"""Faults in unique rules and in expiry."""

import msgspec

from localsync._backends import expiring
from localsync._backends.sqlite.expirer import Expirer
from localsync._storage import commit, expiry, tables, unique
from tests.mutants.planting import fault

BATCHES = "tests/rules/test_batches.py"
EXPIRY = "tests/rules/test_expiry.py"
SWEEPS = "tests/rules/test_sweeps.py"
TOOLS = "tests/rules/test_plain_tools.py"
UNIQUE = "tests/rules/test_unique.py"


@fault(
    "a unique rule is not judged at the end of a write",
    f"{UNIQUE}::test_each_kind_of_write_is_refused_whole",
    around=unique.breaches,
)
def find_no_breach(real, *args, **options):
    return ()


@fault(
    "a unique rule is judged at each row, so nothing can swap",
    f"{UNIQUE}::test_one_write_can_swap_values",
    around=unique.is_refusal,
)
def never_put_off(real, error):
    return False


@fault(
    "a unique rule is judged once for all the writes of a commit",
    f"{BATCHES}::test_a_breach_fails_though_the_next_write_would_mend_it",
    around=commit._write_each,
)
def judge_the_sum(real, sql, store, writes):
    tables.write(sql, store, *writes)


@fault(
    "a unique rule that was just added does not send a batch back",
    f"{BATCHES}::test_a_rule_that_was_added_meanwhile_judges_each_write",
    around=commit.is_stale,
)
def ignore_new_rules(real, news, name, store):
    return real(news, name, msgspec.structs.replace(store, each_write=()))


@fault(
    "a unique rule does not watch a plain tool's updates",
    f"{TOOLS}::test_no_statement_breaks_a_rule_or_evicts_a_row",
    around=unique.parts,
)
def watch_inserts_only(real, store, fields):
    return {name: part for name, part in real(store, fields).items() if "update" not in name}


_found = {}


@fault(
    "expiry deletes what was due before it had the lock",
    f"{SWEEPS}::test_a_row_renewed_just_before_the_lock_is_taken_stays",
    around=expiry._due,
)
def trust_the_first_look(real, sql, store, *args, most):
    if most == 1:
        _found[store] = real(sql, store, *args, most=expiry.AT_ONCE)
        return _found[store]
    return _found.pop(store, [])


@fault(
    "expiry deletes a row whose renewal is pending",
    f"{EXPIRY}::test_a_renewal_that_waits_for_its_handler_keeps_the_row",
    around=expiring.being_renewed,
)
def spare_none(real, state, field, now):
    return frozenset()


@fault(
    "expiry waits until after a collection is ready",
    f"{SWEEPS}::test_what_is_due_is_gone_before_a_collection_is_ready",
    around=Expirer.sweep,
)
async def sweep_later(real, expirer, state):
    if state.status.phase != "loading":
        await real(expirer, state)


@fault(
    "expiry scans the store",
    f"{SWEEPS}::test_the_work_fits_the_expired_rows",
    around=expiry._candidates,
)
def use_no_index(real, store, field):
    return real(store, field).replace(" WHERE ", " NOT INDEXED WHERE ", 1)
