"""What a history must hold, or the checker's approval of it would say little."""

import itertools
from collections import defaultdict

from e2e.chaos.checker import operations
from e2e.chaos.history import ACCOUNTS

CLIENTS = ["asyncio", "blocking"]
BLOCKING_KINDS = ["note", "append", "transfer", "get", "export", "look", "upgrade", "delete"]


def missing(events):
    ops = operations(events).values()
    done = [op for op in ops if op.outcome == "done"]
    refused = [op for op in ops if op.holder]
    kinds = {(op.client, op.kind) for op in done}
    shut_out = {op.forked_amid for op in ops if op.why == "WrongContextError"}
    calls = defaultdict(list)
    for op in done:
        if op.database and not op.forked_amid:
            calls[op.database].append(op)
    in_turn = [pair for each in calls.values() for pair in itertools.pairwise(each)]

    happened = {f"blocking {kind}": ("blocking", kind) in kinds for kind in BLOCKING_KINDS}
    for client in CLIENTS:
        happened |= {
            f"{client} claim": (client, "claim") in kinds,
            f"{client} release": (client, "release") in kinds,
            f"{client} swap of two badges": any(op.client == client and _swaps(op) for op in done),
            f"{client} claim that lost a race": any(
                _lost_to(op, winner) for op in refused if op.client == client for winner in done
            ),
        }
    happened |= {
        "calls of two threads at once": any(b.began < a.ended for a, b in in_turn),
        "a reconnection after a delete": any(a.life != b.life for a, b in in_turn),
        "a reconnection after an upgrade": any(
            a.life == b.life and _version(a) < _version(b) for a, b in in_turn
        ),
        "a version that became too old": any(
            op.database and op.why == "VersionError" for op in ops
        ),
        "a write by a forked child": any(op.forked_amid == "nothing" and op.writes for op in done),
        "a child refused after a fork amid calls": "calls" in shut_out,
        "a child refused after a fork amid a transaction": "a transaction" in shut_out,
    }
    return [what for what, has in happened.items() if not has]


def _swaps(op):
    if op.kind != "swap":
        return False
    new = list(op.badges.values())
    return all(new) and [op.seen[key]["badge"] for key in op.badges] == new[::-1]


def _lost_to(op, winner):
    return (
        op.kind == winner.kind == "claim"
        and winner.began < op.ended
        and op.began < winner.ended
        and winner.badges.get(op.holder) in op.badges.values()
    )


def _version(op):
    return next(row["version"] for key, row in op.seen.items() if key in ACCOUNTS)
