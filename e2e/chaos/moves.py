"""What asyncio and blocking workers both do. A move comes with the facts of its "begin" line."""

import re

from e2e.chaos.history import ACCOUNTS, BADGES, STORES, new_account


class Overdrawn(Exception):
    """Ends a transfer after it has changed one of its two rows."""


def collections(db, **options):
    """Programs name the rule of "right". That of "left" is set by the first upgrade alone."""
    rules = {"right": ["badge"]}
    return {name: db.collection(name, unique=rules.get(name), **options) for name in STORES}


def migration(upgrade, seen, id):
    """Makes an upgrade's calls one by one, and yields each, for an asyncio worker to await."""
    for key, store in ACCOUNTS.items():
        row = seen.get(key, new_account(key))
        row = {**row, "version": upgrade.new_version, "log": [*row["log"], id]}
        yield upgrade.put_many(store, [row])
    yield upgrade.put_many("notes", [])
    if not seen:
        yield upgrade.set_rules("left", unique=["badge"])


def transfer(draw):
    payee, payer, _bystander = keys = draw.sample(list(ACCOUNTS), 3)
    amount = draw.randint(1, 60)
    gains = {payee: amount, payer: -amount}

    def move(stores, id):
        seen = {key: stores[ACCOUNTS[key]][key] for key in keys}
        for key, gain in gains.items():
            if (balance := seen[key]["balance"] + gain) < 0:
                raise Overdrawn
            stores[ACCOUNTS[key]].update(key, {"balance": balance, "log": [*seen[key]["log"], id]})
        return seen

    return move, {"gains": gains}


def claim(draw):
    """It reads no other row, so only the rule stands between two claimants."""
    key, badge = draw.choice(list(ACCOUNTS)), draw.choice([*BADGES, *BADGES, None])

    def edit(row, id):
        row.update(badge=badge, log=[*row["log"], id])

    return "claim" if badge else "release", key, edit, {"gains": {key: 0}, "badges": {key: badge}}


def swap(rows):
    """Between two holders, if a store's `rows` have two.

    Those were read beforehand, so that even a killed swap has said what it writes.
    """
    one, other, _ = sorted(rows, key=lambda row: row["badge"] is None)
    badges = {one["id"]: other["badge"], other["id"]: one["badge"]}

    def move(stores, id):
        seen = {key: stores[ACCOUNTS[key]][key] for key in badges}
        for key, badge in badges.items():
            stores[ACCOUNTS[key]].update(key, {"badge": badge, "log": [*seen[key]["log"], id]})
        return seen

    return move, {"gains": dict.fromkeys(badges, 0), "badges": badges}


def refusal(error):
    [holder] = re.findall(r"as the row with the key '(\w+)'", str(error))
    return {"why": type(error).__name__, "holder": holder}


def unlogged(row):
    """What an `update` saw, from the row that it gave."""
    return {row["id"]: {**row, "log": row["log"][:-1]}}


def life(seen):
    return next((row["log"][0] for key, row in seen.items() if key in ACCOUNTS), None)
