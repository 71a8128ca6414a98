"""Faults in backups and restores, and in meeting what other tools did to the file."""

from contextlib import nullcontext

from localsync._names import paths, restoring
from localsync._platform import shield
from localsync._storage import history, repair, walks
from localsync._storage.upkeep import Upkeep
from tests.mutants.planting import fault

PLAIN_RESTORE = "tests/connections/test_plain_restore.py"
REPAIR = "tests/connections/test_repair.py"
RESTORE = "tests/connections/test_restore.py"


@fault(
    "a plain tool's restore passes for the same history",
    f"{PLAIN_RESTORE}::test_it_is_noticed_however_far_the_log_has_grown_again",
    around=history.current_origin,
)
def know_one_history(real, sql):
    return 0


@fault(
    "a restored database of another version is used",
    f"{PLAIN_RESTORE}::test_another_version_closes_the_connection",
    around=Upkeep.check_version,
)
def take_any_version(real, upkeep, sql):
    pass


@fault(
    "a commit goes ahead with a trigger missing",
    f"{REPAIR}::test_a_missing_trigger_loses_no_update",
    around=repair.add_missing_parts,
)
def add_nothing(real, sql):
    return []


@fault(
    "a stale index entry ends a search",
    f"{REPAIR}::test_an_entry_left_from_an_old_value_misplaces_no_row",
    around=walks._tie_at,
)
def trust_the_index(real, level, place, value):
    return [level.axis.around(value)] if value is not None else level.axis.nulls


@fault(
    "a restore closes connections before it checks the backup",
    f"{RESTORE}::test_a_bad_backup_changes_nothing_and_closes_no_one",
    around=restoring._restore,
)
def evict_first(real, lock, backup):
    yield from lock.reach_head()
    yield from lock.evict("restore")
    yield from real(lock, backup)


@fault(
    "a backup's snapshot rests on SQLite's lock alone",
    "e2e/surroundings/test_own_files.py"
    "::test_a_backup_stays_one_snapshot_though_the_files_are_read_meanwhile",
    around=shield.sharing,
)
def lock_nothing(real, path, locked):
    return nullcontext(True)


@fault(
    "a link has a queue of its own",
    "tests/connections/test_links.py::test_one_loops_requests_keep_their_order_across_names",
    around=paths.follow_links,
)
def follow_none(real, given):
    return given
