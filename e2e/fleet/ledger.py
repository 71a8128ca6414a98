"""Gathers what the history and the audit say about each write. It judges nothing."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from e2e.fleet import shop


@dataclass
class Write:
    """Its times are places in the history."""

    id: int
    machine: str
    kind: str
    effects: list
    began: int
    ended: float = math.inf
    outcome: str = "unknown"
    """Or "stored", which is the acknowledgement, or "failed"."""
    withdrawn: bool = False
    answers: list = field(default_factory=list)
    """When a gateway answered it, and with which refusal, each time that it was sent."""
    confirmed: tuple | None = None
    """When `confirm` ended, and with which refusal."""
    wiped_out: bool = False
    """A restore took it from its machine while it was unsent, or a rejection."""


@dataclass
class Restore:
    machine: str
    backup_began: int
    listing_began: int
    listed: set
    ended: int

    def wiped_out(self, write):
        if write.machine != self.machine:
            return False
        may_be_in_between = self.backup_began < write.ended and write.began < self.ended
        # One that was stored before the listing, and is not in it, had been accepted.
        may_be_held = write.id in self.listed or self.listing_began < write.ended
        return may_be_in_between and may_be_held


@dataclass
class Transaction:
    """What the server committed for a machine, as the audit's trigger saw it."""

    changes: list

    @property
    def write_id(self):
        """None if it bears no write's mark."""
        store, old, new = (self.changes[0][name] for name in ("store", "old", "new"))
        if new is None or (old is None and store != "sales"):
            return None
        if store == "sales":
            return new["id"]
        if store in ("tills", "safes"):
            return abs(new["balance"] - old["balance"])
        if store == "notes":
            return new["edit"] if new["edit"] != old["edit"] else new["label"]
        return None

    @property
    def effects(self):
        return [_effect(change["store"], change["old"], change["new"]) for change in self.changes]


def _effect(store, old, new):
    if old is None or new is None:
        return [store, (old or new)["id"], new]
    changed = {name: value for name, value in new.items() if value != old[name]}
    changed.pop("previous_edit", None)  # which no till can tell beforehand
    for name in changed.keys() & shop.ADDED.get(store, []):
        changed[name] -= old[name]
    return [store, new["id"], changed]


def transactions(audit):
    """In the order of their first changes."""
    by_xid = defaultdict(list)
    for change in audit:
        by_xid[change["xid"]].append(change)
    return [Transaction(changes) for changes in by_xid.values()]


def restores(events):
    found, latest = [], {}
    for time, event in enumerate(events):
        kind, machine = event["event"], event.get("machine")
        latest[machine, kind] = time
        if kind == "restored":
            listed = set(events[latest[machine, "listed"]]["ids"])
            backup, listing = latest[machine, "backing up"], latest[machine, "listing"]
            found.append(Restore(machine, backup, listing, listed, time))
    return found


def writes(events):
    """By id."""
    found = {}
    for time, event in enumerate(events):
        kind, id = event["event"], event.get("id")
        if kind == "begin":
            found[id] = Write(id, event["machine"], event["kind"], event["effects"], time)
        elif kind in ("stored", "failed"):
            found[id].outcome, found[id].ended = kind, time
        elif kind == "withdrawing":
            found[id].withdrawn = True
        elif kind == "answered":
            found[id].answers.append((time, event["refusal"]))
        elif kind == "confirmed":
            found[id].confirmed = time, event["refusal"]
    for restore in restores(events):
        for write in found.values():
            write.wiped_out |= restore.wiped_out(write)
    return found


def finals(events):
    """The last report of each till, by its machine and mode."""
    reports = [event for event in events if event["event"] == "final"]
    return {(report["machine"], report["mode"]): report for report in reports}
