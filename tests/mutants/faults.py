"""The planted faults. Each replaces one piece of text, which must occur just once in its file."""

from typing import NamedTuple


class Fault(NamedTuple):
    name: str
    file: str
    old: str
    new: str
    tests: str
    """Where to look for a test that notices."""


MATRIX, READS = "e2e/closure/test_matrix.py", "e2e/closure/test_reads.py"
PREFILTER = "tests/on_demand/test_prefilter.py"

FAULTS = [
    Fault(
        "a collection is not told of closure",
        "_collection/ledger.py",
        'rows.happen("disconnect", closed())',
        'rows.phase == "idle" and rows.happen("disconnect", closed())',
        MATRIX,
    ),
    Fault(
        "a late read is published",
        "_collection/layers.py",
        "        self._masked = {}\n",
        "        pass\n",
        "tests/schedules",
    ),
    Fault(
        "a read that ends after closure counts",
        "_database/replica.py",
        "        self.check_open()\n        return result",
        "        return result",
        READS,
    ),
    Fault(
        "a replacement makes a closed collection ready",
        "_collection/status.py",
        '"disconnected": {}',
        '"disconnected": {"ready": "ready"}',
        MATRIX,
    ),
    Fault(
        "a collection started late becomes ready",
        "_database/replica.py",
        'rows.happen("disconnect", self.closed())',
        'rows.happen("start") and rows.happen("ready")',
        READS,
    ),
    Fault(
        "a write is admitted after closure",
        "_collection/ledger.py",
        "        if self.closed is not None:\n            raise self.closed()",
        "        pass",
        "tests/schedules",
    ),
    Fault(
        "listeners are told before admission stops",
        "_collection/ledger.py",
        "        self.closed = closed\n",
        "        for rows in self.stores.values():\n"
        '            rows.happen("disconnect", closed())\n'
        "        self.publish()\n"
        "        self.closed = closed\n",
        "tests/schedules",
    ),
    Fault(
        "accepted work is dropped at closure",
        "_collection/ledger.py",
        "waiting = list(self._waiting)",
        'waiting = [*self._waiting, *(op for op in self.admitted if op.phase != "sent")]',
        MATRIX,
    ),
    Fault(
        "a failure is reported after a commit",
        "_collection/ledger.py",
        "self._decide(op, op.attempt.error)",
        "self._decide(op, op.attempt.error or (self.closed and self.closed()))",
        "tests/schedules",
    ),
    Fault(
        "success is reported before the commit",
        "_collection/ledger.py",
        '            op.phase = "sent"\n',
        '            op.phase = "sent"\n            op.attempt.error or self._settle(op)\n',
        "tests/schedules",
    ),
    Fault(
        "a delete clears old collections' rows",
        "_database/replica.py",
        "            rows.end()\n        self.publish()",
        '            rows.end()\n            self.reason == "delete" and rows.free()\n'
        "        self.publish()",
        "tests/connections/test_admin.py",
    ),
    Fault(
        "a delete skips the queue",
        "_backends/sqlite/turns.py",
        "await self._until_none(self._ticket.ahead)",
        'self._verb == "delete" or await self._until_none(self._ticket.ahead)',
        "tests/connections/test_admin.py e2e/connections/test_queue.py",
    ),
    Fault(
        "a prediction is not checked against storage",
        "_storage/commit.py",
        "return any(key in reads and",
        "return False and any(key in reads and",
        "tests/collections/test_writes.py",
    ),
    Fault(
        "a prediction is not checked against a catch-up",
        "_collection/attempt.py",
        "if not same(now, seen):",
        "if False:",
        "tests/collections/test_transactions.py",
    ),
    Fault(
        "a query's prediction survives new rows",
        "_storage/commit.py",
        " or (store.scanned and heard.entries)",
        "",
        "tests/collections/test_transactions.py",
    ),
    Fault(
        "a rejected change is kept in a later write",
        "_collection/replay.py",
        "        _taint(tainted, attempt, None)\n",
        "        pass\n",
        "tests/collections/test_handlers.py",
    ),
    Fault(
        "a gap in the log is ignored",
        "_storage/log.py",
        "if entries and entries[0][0] == cursor:",
        "if True:",
        "tests/collections/test_listeners.py",
    ),
    Fault(
        "overtaken news is taken for the newest",
        "_database/replica.py",
        "if not newer and news.head < self.cursor:",
        "if False:",
        "tests/collections/test_overtaking.py",
    ),
    Fault(
        "a partial revert is taken as a full one",
        "_values/drafts.py",
        "    changes = changed_fields(_fields(row), _fields(draft), copies)\n",
        "    changes = changed_fields(_fields(row), _fields(draft), copies)\n"
        "    for name, new in list(changes.items()):\n"
        "        old = _fields(row).get(name)\n"
        "        if type(old) is type(new) is dict and any(old.get(k) == new[k] for k in new):\n"
        "            del changes[name]\n",
        "tests/values/test_draft_histories.py",
    ),
    Fault(
        "a draft is a shallow copy",
        "_values/drafts.py",
        "copy.deepcopy(row, copies)",
        "copy.copy(row)",
        "tests/values/test_draft_histories.py",
    ),
    Fault(
        "drafts use the general equality",
        "_values/drafts.py",
        "Walker(True, copies)",
        "Walker(False, copies)",
        "tests/values/test_drafts.py",
    ),
    Fault(
        "strict and general equality are swapped",
        "_values/equality.py",
        "Walker(strict)",
        "Walker(not strict)",
        "tests/values/test_equality.py",
    ),
    Fault(
        "a None bound is taken as omitted",
        "_collection/index.py",
        "END if lte is _OMITTED else",
        "END if lte is _OMITTED or lte is None else",
        "tests/query/test_index.py",
    ),
    Fault(
        "a cursor repeats its position",
        "_collection/index.py",
        "else (_after(after), END)",
        "else (_before(after), END)",
        "tests/query/test_index.py",
    ),
    Fault(
        "a window is not refilled",
        "_query/sources.py",
        "        if self._is_short():\n",
        "        if False:\n",
        "tests/query/test_generated.py",
    ),
    Fault(
        "a huge bound is not widened",
        "_storage/columns.py",
        "abs(value) < 2**52 and value == int(value)",
        "abs(value) < 2**63 and value == int(value)",
        PREFILTER,
    ),
    Fault(
        "SQL lowers only ASCII",
        "_storage/columns.py",
        "GLOB '*[^ -~]*' THEN x''",
        "IS NULL THEN x''",
        PREFILTER,
    ),
    Fault(
        "an integer in a path reads only lists",
        "_storage/columns.py",
        """ else f"[#{step}]", f'."{step}"']""",
        """ else f"[#{step}]"]""",
        PREFILTER + " -k integer",
    ),
]
