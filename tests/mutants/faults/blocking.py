"""Faults in how the blocking client keeps up with the file, and lets go of it."""

from dataclasses import replace

from localsync._blocking.client import Client
from localsync._blocking.handle import Handle
from localsync._blocking.link import Link
from localsync._blocking.session import Session
from localsync._storage import files, tables
from tests.mutants.planting import fault

FRESHNESS = "tests/blocking/test_freshness.py"
RECONNECTING = "tests/blocking/test_reconnecting.py"


@fault(
    "a blocking read comes from a removed file",
    f"{FRESHNESS}::test_a_read_never_comes_from_a_removed_file",
    around=files.Identity.intact,
)
def trust_the_file(real, identity, *, database_only=False):
    return database_only or real(identity)


@fault(
    "a blocking connection keeps what it first saw of the stores",
    f"{FRESHNESS}::test_a_collection_takes_the_key_of_a_store_that_is_made_after_it",
    f"{FRESHNESS}::test_a_plain_restore_brings_its_own_key",
    around=Handle.look,
)
def look_once(real, handle):
    if handle.schema is None:
        real(handle)


@fault(
    "blocking iteration loads the whole store",
    f"{FRESHNESS}::test_memory_does_not_grow_with_the_store",
    around=tables.page_after,
)
def read_one_page(real, sql, store, after):
    return (0, tables.read_all(sql, store)) if after is None else None


@fault(
    "an idle blocking database holds up a restore",
    f"{RECONNECTING}::test_it_goes_on_through_an_upgrade_a_restore_and_a_delete",
    around=Session._must_close,
)
def stay_open(real, session):
    return False


@fault(
    "a blocking database reconnects without declaring its collections",
    f"{RECONNECTING}::test_keys_indexes_and_rules_are_declared_again_by_a_call_on_any_collection",
    around=Client._declare_again,
)
def declare_nothing(real, client):
    pass


@fault(
    "a blocking database reconnects to any version",
    f"{RECONNECTING}::test_a_version_that_has_become_too_old_is_refused_until_it_fits_again",
    around=Link.open,
)
def forget_the_version(real, link):
    opened = real(link)
    link.options = replace(link.options, version=None)
    return opened
