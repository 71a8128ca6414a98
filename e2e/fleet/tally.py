"""Counts what happened in a run, to show that the checker had something to judge."""

from collections import Counter

from e2e.fleet import ledger


def tally(events, server):
    """A `Counter` for each heading."""
    writes = ledger.writes(events)
    applied = {each.write_id for each in ledger.transactions(server["audit"])}
    kept = dict(pair for final in ledger.finals(events).values() for pair in final["rejections"])

    def of(kind):
        return [event for event in events if event["event"] == kind]

    def fate(write):
        if write.id in applied:
            return "applied"
        if write.id in kept:
            return "kept as rejections"
        return "wiped out after a refusal" if write.answers else "wiped out unsent"

    return {
        "faults": Counter(event["kind"] for event in of("fault")),
        "writes": Counter(write.outcome for write in writes.values()),
        "stored": Counter(fate(write) for write in writes.values() if write.outcome == "stored"),
        "applied": Counter(writes[id].kind for id in applied),
        "rejections": Counter(kept.values()),
        "answered again": Counter(
            refusal or "accepted" for write in writes.values() for _, refusal in write.answers[1:]
        ),
        "restores": Counter(
            label for each in ledger.restores(events) for label in _harm(each, writes.values())
        ),
        "confirmed": Counter(event["refusal"] or "accepted" for event in of("confirmed")),
        "pages": Counter(key for event in of("pulled") for key in ("more", "afresh") if event[key]),
        "views": Counter(event["reader"] for event in of("saw")),
        "of those": Counter("with a pending row" for e in of("saw") if e["summary"]["pending"]),
        "syncs": Counter("returned" for _ in of("synced")),
    }


def _harm(restore, writes):
    own = [write for write in writes if write.machine == restore.machine]
    if any(restore.wiped_out(write) and not write.answers for write in own):
        yield "wiped out a write"
    if any(_was_sent_again(write, restore) for write in own):
        yield "sent a decided write again"


def _was_sent_again(write, restore):
    times = [time for time, _ in write.answers]
    is_in_backup = write.ended < restore.backup_began
    return is_in_backup and bool(times) and times[0] < restore.listing_began < times[-1]
