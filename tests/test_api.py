"""The public names and their arguments. Programs rely on each, so this list may only grow."""

import dataclasses
import inspect
import re

import localsync
from localsync import Database, Index, Live, Proposal, Query, Upgrade
from localsync._api.memory import SourceBatch

OWNERS = {"db": Database, "collection": localsync.Collection, "query": Query, "live": Live}
OWNERS |= {"index": Index, "sync": localsync.Sync, "batch": SourceBatch}
OWNERS |= {"proposal": Proposal, "upgrade": Upgrade, "write": localsync.Write}

EXPECTED = """
localsync.AlreadyCommittedError: LocalSyncError
localsync.Blockers: pids foreign
localsync.Change: collection kind key row previous fields
localsync.Collection
localsync.ConflictError: LocalSyncError
localsync.ConnectionClosedError: LocalSyncError
localsync.CorruptDatabaseError: StorageError
localsync.DatabaseInfo: name path version size stores
localsync.DatabaseNotFoundError: LocalSyncError
localsync.DuplicateKeyError: LocalSyncError
localsync.F
localsync.InvalidRowError: LocalSyncError ValueError
localsync.KeyNotFoundError: LocalSyncError KeyError
localsync.LocalSyncError: Exception
localsync.LockTimeoutError: LocalSyncError TimeoutError
localsync.MISSING
localsync.NotReadyError: LocalSyncError
localsync.Plan: index examined sql sqlite_plan
localsync.StorageError: LocalSyncError
localsync.Sync
localsync.VersionError: LocalSyncError
localsync.Write
localsync.WrongContextError: LocalSyncError RuntimeError
localsync.Database; localsync.Expr; localsync.Index; localsync.Live; localsync.Proposal
localsync.Query; localsync.Upgrade
localsync.connect(name, *, directory=None, version=None, on_upgrade=None, create=True,
    durability='full', timeout=30.0)
localsync.count()
localsync.deep_equals(a, b, *, strict=False)
localsync.delete_database(name, *, directory=None, timeout=None, on_blocked=None)
localsync.list_databases(*, directory=None)
localsync.memory_collection(name, *, key='id', schema=None, indexes=(), source=None, on_write=None)
localsync.track_changes(row, edit)
db.name; db.path; db.version; db.close_reason
db.collection(name, *, key=None, schema=None, indexes=(), mode='eager', on_write=None)
db.transaction(fn, *, on_write=None)
db.refresh(); db.flush(); db.info(); db.close(); db.wait_closed()
collection.name; collection.status; collection.error
collection.get(key, default=None); collection.keys(); collection.values(); collection.items()
collection.preload(); collection.fetch(key); collection.export(); collection.close()
collection.is_pending(key); collection.query(); collection.index(expr)
collection.subscribe(listener, *, committed=False, initial=False); collection.on_status(listener)
collection.changes(*, committed=False, initial=False)
collection.insert(row); collection.put(row); collection.put_many(rows)
collection.update(key, edit, *, default=None); collection.delete(key, *, missing_ok=False)
collection.clear(); collection.replace(rows)
query.where(expr); query.select(**exprs); query.distinct(); query.order_by(*terms)
query.offset(n); query.limit(n); query.group_by(**exprs); query.agg(**aggregates)
query.join(other, on, how='inner', name=None)
query.all(); query.first(); query.count(); query.fetch(); query.wait(); query.explain()
query.live(); live.rows; live.subscribe(listener)
index.equal(value); index.any_of(values); index.take(n, after=..., reverse=False)
index.range(*, gte=..., gt=..., lte=..., lt=...)
sync.batch(); sync.mark_ready(); sync.mark_error(error)
batch.put(row); batch.delete(key); batch.truncate(*, mark_ready=True)
proposal.accept(); write.done()
upgrade.stores(); upgrade.rows(store); upgrade.put_many(store, rows, key=None)
upgrade.transform(store, edit); upgrade.rename_store(old, new); upgrade.drop_store(name)
"""


def public_members():
    members = {f"localsync.{name}": getattr(localsync, name) for name in localsync.__all__}
    for label, owner in OWNERS.items():
        for name, member in inspect.getmembers(owner):
            shared = owner is localsync.Collection and member is getattr(Query, name, None)
            if not name.startswith("_") and not shared:
                members[f"{label}.{name}"] = member
    return members


def describe(member):
    if inspect.isfunction(member):
        parameters = inspect.signature(member).parameters.values()
        bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
        return str(inspect.Signature(bare))
    if isinstance(member, type) and issubclass(member, Exception):
        return ": " + " ".join(base.__name__ for base in member.__bases__)
    if isinstance(member, type) and dataclasses.is_dataclass(member):
        assert member.__dataclass_params__.frozen
        return ": " + " ".join(field.name for field in dataclasses.fields(member))
    return ""


def test_the_public_names_and_signatures_are_these():
    expected = re.split("\n|; ", EXPECTED.strip().replace("\n    ", " "))
    assert {name + describe(each) for name, each in public_members().items()} == set(expected)
    assert {name for name in vars(localsync) if name[0] != "_"} == set(localsync.__all__)


def test_each_has_a_docstring():
    assert [name for name, member in public_members().items() if not member.__doc__] == []
