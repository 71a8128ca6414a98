"""Decides whether a fleet's history could have come from correct replication.

It sets what the tills were told against what the server's own tables say, and knows nothing of
localsync. Each assertion's message begins with the name of the fault.
"""

import itertools
from collections import defaultdict

from e2e.fleet import ledger, shop

REASONS = {
    "sale": {"invalid"},
    "transfer": set(),
    "edit": {"conflict", "gone"},
    "label": {"gone"},
}
"""Why each kind of write can be refused, unless it was withdrawn. No failure is a reason."""


def check(events, server):
    """`server` has the rows of each store at the end, and those of the audit."""
    writes, finals = ledger.writes(events), ledger.finals(events)
    applied = _check_transactions(ledger.transactions(server["audit"]), writes)
    _check_order(applied.values())
    _check_edits(server["audit"])
    _check_convergence(finals, server)
    kept = _check_rejections(finals, writes)
    for write in writes.values():
        _check_answers(write, write.id in applied)
        _check_fate(write, write.id in applied, kept.get(write.id))
    _check_syncs(events, writes)
    for event in events:
        if event["event"] == "saw":
            _check_view(event["summary"], shop.MACHINES[event["machine"]], event)


def _check_transactions(transactions, writes):
    """Each is the whole of one write, and the only one. Gives those writes, in order, by id."""
    applied = {}
    for transaction in transactions:
        write = writes.get(transaction.write_id)
        assert write, f"invented write: {transaction}"
        assert write.id not in applied, f"applied twice: {write}"
        assert write.outcome != "failed", f"failed write sent: {write}"
        assert transaction.effects == write.effects, f"not applied whole: {write} as {transaction}"
        applied[write.id] = write
    return applied


def _check_order(applied):
    youngest = {}
    for write in applied:
        other = youngest.setdefault(write.machine, write)
        # The push of a write that was wiped out may arrive after those of the restored file.
        in_order = write.ended > other.began or write.wiped_out
        assert in_order, f"out of order: {write} was applied after {other}"
        if write.began > other.began:
            youngest[write.machine] = write


def _check_edits(audit):
    for change in audit:
        old, new = change["old"], change["new"]
        if change["store"] == "notes" and new["edit"] != old["edit"]:
            assert new["previous_edit"] == old["edit"], f"lost update: {new} replaced {old}"


def _check_convergence(finals, server):
    for machine, mode in itertools.product(shop.MACHINES, shop.MODES):
        final, own_shop = finals[machine, mode], shop.MACHINES[machine]
        assert not final["unsent"], f"never sent: {machine} still has {final['unsent']}"
        assert final["rows"].keys() == set(shop.STORES)
        for what in ("rows", "heard"):
            for store, rows in final[what].items():
                expected = [row for row in server[store] if row.get("shop", own_shop) == own_shop]
                surplus = [row for row in rows if row not in expected]
                lacking = [row for row in expected if row not in rows]
                assert not surplus and not lacking, (
                    f"no convergence: in the {what} of {store}, the {mode} till of {machine} "
                    f"has {surplus!r:.500} and lacks {lacking!r:.500}"
                )


def _check_rejections(finals, writes):
    """Gives the code of each that is kept, by id."""
    kept = {}
    for machine in shop.MACHINES:
        first, second = (finals[machine, mode]["rejections"] for mode in shop.MODES)
        assert first == second, f"no convergence: the tills of {machine} list other rejections"
        for id, code in first:
            is_own = id in writes and writes[id].machine == machine
            assert is_own, f"invented rejection: {machine} keeps {id}"
            assert id not in kept, f"rejected twice: {writes[id]}"
            kept[id] = code
    return kept


def _check_answers(write, is_applied):
    """What the server said of it was true, and so was what `confirm` said."""
    refusals = {refusal for _, refusal in write.answers}
    assert len(refusals) <= 1, f"changed answer: {write}"
    for refusal in refusals:
        assert is_applied == (refusal is None), f"false answer: {write}"
        reasons = REASONS[write.kind] | ({"withdrawn"} if write.withdrawn else set())
        assert refusal is None or refusal in reasons, f"rejected for no reason: {write}"
    if write.confirmed:
        time, refusal = write.confirmed
        given_by_then = [answer for when, answer in write.answers if when < time]
        assert refusal in given_by_then, f"false confirmation: {write}"


def _check_fate(write, is_applied, rejection):
    is_kept = rejection is not None
    assert not (is_applied and is_kept), f"applied and rejected: {write}"
    if is_kept:
        refusals = [refusal for _, refusal in write.answers]
        assert rejection in refusals, f"invented rejection: {write} is kept as {rejection}"
    if write.outcome == "failed":
        assert not write.answers, f"failed write sent: {write}"
    elif write.outcome == "stored" or write.answers:
        assert is_applied or is_kept or write.wiped_out, f"lost write: {write}"


def _check_syncs(events, writes):
    """When `sync` returns, the server has answered each write that was stored before the call."""
    undecided, awaited = defaultdict(set), {}
    for time, event in enumerate(events):
        kind, machine = event["event"], event.get("machine")
        if kind == "stored":
            write = writes[event["id"]]
            is_answered = any(when < time for when, _ in write.answers)
            if not is_answered and not write.wiped_out:
                undecided[machine].add(write.id)
        elif kind == "answered":
            undecided[machine].discard(event["id"])
        elif kind == "syncing":
            awaited[event["call"]] = set(undecided[machine])
        elif kind == "synced":
            left = awaited.pop(event["call"]) & undecided[machine]
            assert not left, f"early sync: on {machine} it returned before {left} had an answer"


def _check_view(summary, own_shop, event):
    """A write that is not yet stored hides others' commits to its own rows, until it runs again.

    So a sum over several rows is not judged while one of those is pending in the reader's process.
    A listener to committed changes is shown none, and nor is a transaction.
    """
    pending = {(store, key) for store, key in summary["pending"]}
    assert set(summary["shops"]) <= {own_shop}, f"another shop's rows: {event}"
    if "money" in summary and not any(store in ("tills", "safes") for store, _ in pending):
        assert summary["money"] == shop.MONEY, f"broken transfer: {event}"
    if "editions" in summary:
        editions = summary["editions"]
        assert editions == editions[:1] * len(shop.POSTERS) != [], f"broken edition: {event}"
    if "products" in summary:
        assert len(summary["products"]) == len(shop.PRODUCTS), f"missing product: {event}"
        for product in summary["products"]:
            sold = sum(product[f"sold_{name}"] for name in shop.SHOPS)
            assert product["stock"] + sold == product["received"], f"broken stock: {event}"
            if ("products", product["id"]) not in pending:
                assert product["sales"] == product[f"sold_{own_shop}"], f"broken sale: {event}"
