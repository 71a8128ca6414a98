"""The checker accepts a small true history, and names the fault in each doctored one."""

import copy
import itertools

import pytest

from e2e.fleet import checker, shop

SALE, TRANSFER, EDIT, REFUSED, FAILED, KILLED, LATER, FORGOTTEN, UNSENT, LAST = range(101, 111)


class Story:
    """The events of machine m1 and the server's audit, each under a name, and the server's rows."""

    def __init__(self):
        self.events, self.audit = {}, {}
        self.rows = {store: [] for store in shop.STORES}
        self.rows["sales"] = [{"id": 1, "shop": "north"}, {"id": 2, "shop": "south"}]

    def add(self, name, event, machine="m1", **facts):
        self.events[name] = {"event": event, "machine": machine, **facts}

    def write(self, id, kind, effects, outcome="stored"):
        self.add(("begin", id), "begin", id=id, kind=kind, effects=effects)
        if outcome:
            self.add((outcome, id), outcome, id=id)

    def transfer(self, id, outcome="stored"):
        effects = [["tills", 1, {"balance": -id}], ["safes", 1, {"balance": id}]]
        self.write(id, "transfer", effects, outcome)

    def edit(self, id):
        self.write(id, "edit", [["notes", 1, {"edit": id}]])

    def apply(self, id, *changes, xid=None):
        xid = xid or id
        self.audit[xid] = [{"xid": xid, "store": s, "old": o, "new": n} for s, o, n in changes]

    def apply_transfer(self, id, xid=None):
        changes = [
            (store, {"id": 1, "balance": 0}, {"id": 1, "balance": gain})
            for store, gain in [("tills", -id), ("safes", id)]
        ]
        self.apply(id, *changes, xid=xid)

    def apply_edit(self, id, previous):
        old = {"id": 1, "edit": previous, "previous_edit": None}
        self.apply(id, ("notes", old, {"id": 1, "edit": id, "previous_edit": previous}))

    def answer(self, id, refusal=None, name="answered"):
        self.add((name, id), "answered", id=id, refusal=refusal)

    def move(self, name, *, before):
        names = [each for each in self.events if each != name]
        names.insert(names.index(before), name)
        self.events = {each: self.events[each] for each in names}

    def lose(self, id):
        """As if it had never reached the server."""
        self.audit.pop(id, None)
        for name in ("answered", "again", "confirmed"):
            self.events.pop((name, id), None)

    def keep(self, *rejections):
        for mode in shop.MODES:
            self.final(mode)["rejections"] = list(rejections)

    def final(self, mode="eager"):
        return self.events["final", "m1", mode]

    @property
    def view(self):
        return self.events["saw"]["summary"]

    def check(self):
        audit = list(itertools.chain(*self.audit.values()))
        checker.check(list(self.events.values()), {**self.rows, "audit": audit})


def true_story():
    story = Story()
    _before_the_backup(story)
    story.add("backup", "backing up")
    story.transfer(LATER)
    story.apply_transfer(LATER)
    story.answer(LATER)
    story.edit(FORGOTTEN)
    story.answer(FORGOTTEN, "conflict")
    story.transfer(UNSENT)
    story.add("listing", "listing")
    story.add("listed", "listed", ids=[REFUSED, FORGOTTEN, UNSENT])
    story.add("restored", "restored")
    story.transfer(LAST)
    story.apply_transfer(LAST)
    story.answer(LAST)
    _the_end(story)
    return story


def _before_the_backup(story):
    sale, product = {"id": SALE, "shop": "north"}, {"id": 2, "stock": 9, "sold_north": 0}
    gains = {"stock": -1, "sold_north": 1}
    story.write(SALE, "sale", [["sales", SALE, sale], ["products", 2, gains]])
    sold = {"id": 2, "stock": 8, "sold_north": 1}
    story.apply(SALE, ("sales", None, sale), ("products", product, sold))
    story.add("syncing", "syncing", call=1)
    story.answer(SALE)
    story.add(("confirmed", SALE), "confirmed", id=SALE, refusal=None)
    story.add("synced", "synced", call=1)

    story.transfer(TRANSFER)
    story.apply_transfer(TRANSFER)
    story.answer(TRANSFER)
    story.answer(TRANSFER, name="again")
    story.edit(EDIT)
    story.apply_edit(EDIT, previous=0)
    story.answer(EDIT)
    story.edit(REFUSED)
    story.answer(REFUSED, "conflict")
    story.add(("confirmed", REFUSED), "confirmed", id=REFUSED, refusal="conflict")
    story.transfer(FAILED, "failed")
    story.transfer(KILLED, outcome=None)


def _the_end(story):
    product = {"received": 9, "stock": 6, "sold_north": 1, "sold_south": 2, "sales": 1}
    summary = {
        "shops": ["north"],
        "pending": [["products", 2]],
        "money": shop.MONEY,
        "editions": [3 for _ in shop.POSTERS],
        "products": [{"id": id, **product} for id in shop.PRODUCTS],
    }
    story.add("saw", "saw", summary=summary)
    for (machine, own), mode in itertools.product(shop.MACHINES.items(), shop.MODES):
        rows = {s: [row for row in rows if row["shop"] == own] for s, rows in story.rows.items()}
        facts = {"rows": copy.deepcopy(rows), "heard": rows, "rejections": [], "unsent": []}
        story.add(("final", machine, mode), "final", machine, mode=mode, **facts)
    story.keep((REFUSED, "conflict"))


def apply_twice_after_a_kill(story):
    story.apply_transfer(KILLED)
    story.apply_transfer(KILLED, xid=1)


def apply_out_of_order(story):
    story.audit[TRANSFER] = story.audit.pop(TRANSFER)


def lose_one_from_the_backup(story):
    """It was unsent at the restore, but the backup had it."""
    story.lose(TRANSFER)
    story.events["listed"]["ids"].append(TRANSFER)


def restore_another_machine(story):
    for name in ("backup", "listing", "listed", "restored"):
        story.events[name]["machine"] = "m2"


def refuse_a_transfer(story, code):
    del story.audit[LAST]
    story.answer(LAST, code)
    story.keep((REFUSED, "conflict"), (LAST, code))


def refuse_one_that_failed(story):
    story.events["begin", FAILED]["kind"] = "edit"
    story.answer(FAILED, "conflict")


def keep(*rejections):
    return lambda story: story.keep((REFUSED, "conflict"), *rejections)


def change(name, **facts):
    return lambda story: story.events[name].update(facts)


DOCTORED = {
    "applied twice: a difference": lambda story: story.apply_transfer(TRANSFER, xid=1),
    "applied twice: one never acknowledged": apply_twice_after_a_kill,
    "not applied whole: half": lambda story: story.audit[SALE].pop(),
    "not applied whole: another amount": lambda story: story.audit[SALE][1]["new"].update(stock=7),
    "invented write": lambda story: story.apply_transfer(999),
    "failed write sent: and applied": lambda story: story.apply_transfer(FAILED),
    "failed write sent: and refused": refuse_one_that_failed,
    "out of order": apply_out_of_order,
    "lost update": lambda story: story.audit[EDIT][0]["old"].update(edit=-1),
    "lost write: before the backup": lambda story: story.lose(EDIT),
    "lost write: in the backup": lose_one_from_the_backup,
    "lost write: after the backup, but no longer unsent": lambda story: story.lose(LATER),
    "lost write: after the restore": lambda story: story.lose(LAST),
    "lost write: with a restore elsewhere": restore_another_machine,
    "lost write: a rejection from before the backup": lambda story: story.keep(),
    "lost write: a rejection gone before the restore": change("listed", ids=[REFUSED, UNSENT]),
    "applied and rejected": keep((TRANSFER, "exists")),
    "invented rejection: of no write": keep((999, "conflict")),
    "invented rejection: that the server never made": keep((UNSENT, "conflict")),
    "rejected twice": keep((REFUSED, "conflict")),
    "rejected for no reason: a failure": lambda story: refuse_a_transfer(story, "invalid"),
    "rejected for no reason: not withdrawn": lambda story: refuse_a_transfer(story, "withdrawn"),
    "changed answer": change(("again", TRANSFER), refusal="conflict"),
    "false answer: accepted, and lost in a crash": lambda story: story.audit.pop(TRANSFER),
    "false answer: refused, and applied": change(("answered", EDIT), refusal="conflict"),
    "false confirmation: of a rejected write": change(("confirmed", REFUSED), refusal=None),
    "false confirmation: of an accepted write": change(("confirmed", SALE), refusal="invalid"),
    "false confirmation: too soon": lambda story: story.move(("confirmed", SALE), before="syncing"),
    "early sync": lambda story: story.move("synced", before=("answered", SALE)),
    "another shop's rows": lambda story: story.view["shops"].append("south"),
    "broken transfer": lambda story: story.view.update(money=shop.MONEY - 1),
    "broken edition: two at once": lambda story: story.view.update(editions=[3, 3, 3, 3, 3, 4]),
    "broken edition: half a load": lambda story: story.view["editions"].pop(),
    "broken stock: within a pending row": lambda story: story.view["products"][1].update(stock=5),
    "broken sale: of another product than the pending one": lambda story: story.view["products"][
        0
    ].update(sales=0),
    "missing product": lambda story: story.view["products"].pop(),
    "never sent": lambda story: story.final()["unsent"].append(KILLED),
    "no convergence: a missed row": lambda story: story.final()["rows"]["sales"].clear(),
    "no convergence: an old row": lambda story: story.rows["sales"][0].update(quantity=2),
    "no convergence: another shop's": lambda story: story.final()["rows"].update(story.rows),
    "no convergence: a change unheard": lambda story: story.final()["heard"]["sales"].clear(),
    "no convergence: of the rejections": lambda story: story.final()["rejections"].clear(),
}


def test_a_true_history_passes():
    true_story().check()


@pytest.mark.parametrize("id", [KILLED, UNSENT])
def test_a_write_that_was_cut_short_or_wiped_out_may_yet_be_applied_once(id):
    story = true_story()
    story.apply_transfer(id)
    story.check()


def test_a_pending_row_may_hide_part_of_a_commit():
    story = true_story()
    story.view["products"][1].update(sales=3)
    story.check()


@pytest.mark.parametrize("fault", DOCTORED)
def test_a_doctored_history_is_caught(fault):
    DOCTORED[fault](story := true_story())
    with pytest.raises(AssertionError, match=f"^{fault.partition(':')[0]}:"):
        story.check()
