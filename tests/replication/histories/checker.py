"""Decides whether a history is that of correct machines and a correct server.

`Ledger` checks the server's side. Here, all that a machine shows, and all that a write finds, must
be a *view*: one version of the server's rows, with the machine's writes up to some count on top,
less those which that version has decided. A reader's version and count never fall. That leaves no
room for an old value seen again, a difference counted twice, or a part of a transaction.
"""

import itertools
from collections import defaultdict

from tests.replication.histories import model
from tests.replication.histories.events import (
    Broke,
    Confirmed,
    Copied,
    Dismissed,
    Ended,
    Kept,
    Offered,
    Saw,
    Withdrew,
    Wrote,
)
from tests.replication.histories.ledger import Ledger, describe_difference


def check(events, server, *, views=True):
    """Raises an AssertionError that starts with the name of the fault. Returns the ledger.

    Without `views`, what machines show on the way is not checked. That is for a remote that leaves
    `decided` empty, since a difference may then show twice.
    """
    for event in events:
        assert not isinstance(event, Broke), f"failure: {event.why}"
    checker = _Checker(Ledger(events, server))
    for event in events:
        checker.take(event)
        if views:
            checker.check_view(event)
    return checker.ledger


class _Checker:
    def __init__(self, ledger):
        self.ledger = ledger
        self._reached = defaultdict(list)
        """For each file, (time, version): by then, it held at least that version."""
        self._synced = defaultdict(int)
        """For each file, the time before which all its writes have left the outbox."""
        self._earliest = {}
        """For each reader, the lowest (version, count) pairs that explain all that it has seen."""
        self._cleared = defaultdict(set)
        """For each file, the ids of the rejections that were dismissed or retried."""
        self._withdrawals = defaultdict(list)
        self._last_offer = {}

    def take(self, event):
        match event:
            case Copied():
                for known in (self._reached, self._cleared, self._withdrawals):
                    known[event.file] = known[event.source].copy()
            case Dismissed():
                self._cleared[event.file].add(event.id)
            case Wrote(stored=True, retries=str()):
                self._check_retry(event)
            case Withdrew():
                self._withdrawals[event.file].append(event)
            case Offered():
                self._check_offer(event)
            case Confirmed():
                answer = self.ledger.answers.get(event.write, "undecided")
                assert event.code == answer, f"wrong confirmation: {event}, for {answer}"
            case Ended():
                self._check_end(event)

    def check_view(self, event):
        match event:
            case Wrote(stored=True, retries=None):
                self._check_write(event)
            case Saw():
                self._check_sight(event)
            case Kept():
                self._check_kept(event)

    def _version_held(self, file, time):
        return max((version for at, version in self._reached[file] if at < time), default=0)

    # What readers see

    def _check_sight(self, saw):
        ledger = self.ledger
        writes = [write for write in ledger.writes[saw.file] if write.at < saw.at]
        last_version = ledger.version_begun_by(saw.at)

        def explanations(version, count):
            versions, counts = range(version, last_version + 1), range(count, len(writes) + 1)
            pairs = itertools.product(versions, counts)
            return [pair for pair in pairs if self._view_for(saw, *pair) == saw.rows]

        least = self._least_version(saw, writes), self._least_count(saw, writes)
        fits = [
            pair
            for version, count in self._earliest.get(saw.reader, [least])
            for pair in explanations(max(version, least[0]), max(count, least[1]))
        ]
        if not fits:
            older = explanations(0, 0)
            fault = "impossible rows" if not older else "stale rows" if saw.synced else "flicker"
            newest = self._view_for(saw, last_version, len(writes))
            raise AssertionError(
                f"{fault}: at {saw.at}, reader {saw.reader} of file {saw.file} saw the view of "
                f"{older[-3:]}, where it needed {least} and {self._earliest.get(saw.reader)}. "
                f"Beside {last_version, len(writes)}: {describe_difference(saw.rows, newest)}"
            )
        self._earliest[saw.reader] = _lowest(fits)
        self._reached[saw.file].append((saw.at, min(version for version, _ in fits)))
        if saw.synced:
            self._synced[saw.file] = max(self._synced[saw.file], saw.since)

    def _view_for(self, saw, version, count):
        rows = self.ledger.view(saw.file, version, count)
        return {place: row for place, row in rows.items() if place[0] in saw.stores}

    def _least_version(self, saw, writes):
        ledger = self.ledger
        versions = [self._version_held(saw.file, saw.since)]
        awaited = [write for write in writes if write.at == saw.confirmed]
        if saw.synced:
            versions.append(ledger.version_ended_by(saw.since))
            awaited += [write for write in writes if write.ended < saw.since]
        for write in awaited:
            assert write.at in ledger.answers, f"lost write: a wait ended without {write}"
            versions.append(ledger.decided_in[write.at])
        return max(versions)

    def _least_count(self, saw, writes):
        """A connection shows its own writes once they are stored, and others' when it hears."""
        began = saw.began or saw.at
        counts = [
            count
            for count, write in enumerate(writes, 1)
            if write.ended < (began if write.connection == saw.connection else saw.since)
        ]
        return max(counts, default=0)

    def _check_kept(self, kept):
        write = self.ledger.write_of[kept.id]
        last_kinds = {patch.place: patch.kind for patch in self.ledger.patches[write.at]}
        for place, kind in last_kinds.items():
            row = kept.rows.get(place)
            if row is None:
                is_right = kind == "delete"
            else:
                is_right = any(rows.get(place) == row for rows in self._views_with(write, kept))
            assert is_right, f"wrong rejections: {place} is kept as {row}, for {write}"

    def _views_with(self, write, kept):
        """All that a machine could have shown with a write on top, or with the one it retries."""
        ledger = self.ledger
        writes = [each for each in ledger.writes[kept.file] if each.at < kept.at]
        for version in reversed(range(ledger.decided_in[write.at])):
            for count in range(writes.index(write) + 1, len(writes) + 1):
                yield ledger.view(kept.file, version, count)
        if write.retries is not None:
            yield from self._views_with(ledger.write_of[write.retries], kept)

    # What writes send

    def _check_write(self, write):
        ledger = self.ledger
        assert write.at in ledger.patches, f"lost write: it was never queued: {write}"
        sent = ledger.patches[write.at]
        count = ledger.writes[write.file].index(write)
        first = self._version_held(write.file, write.at)
        views = {
            version: ledger.view(write.file, version, count)
            for version in range(first, ledger.version_begun_by(write.ended) + 1)
        }
        found = {
            version: rows
            for version, rows in views.items()
            if all(rows.get(place) == row for place, row in write.read.items())
        }
        assert found, f"lost update: a write was decided on rows that its file lacked: {write}"
        assert any(self._may_send(write, sent, *each) for each in found.items()), (
            f"wrong patches: {sent} for {write}, which found {list(found.values())[-1]}"
        )

    def _may_send(self, write, sent, version, rows):
        if not _is_subsequence([p.place for p in sent], [call.place for call in write.calls]):
            return False
        for place in {call.place for call in write.calls}:
            calls = [call for call in write.calls if call.place == place]
            bare = write.style == "bare"
            try:
                allowed = [
                    model.patches_for(calls, rows.get(place), bare=bare, inserted=inserted)
                    for inserted in self._is_inserted(write, place, version)
                ]
            except LookupError:
                return False
            if [patch for patch in sent if patch.place == place] not in allowed:
                return False
        return True

    def _is_inserted(self, write, place, version):
        """Whether the machine may take the row for an undecided insert's: a set of booleans.

        After a lost reply, an insert can be decided in the rows that a machine shows and still be
        in its outbox, so then either is allowed. So it is for a row that was deleted and put back.
        """
        possible = {False}
        for earlier in self.ledger.writes[write.file]:
            if earlier.ended < self._synced[write.file] or earlier.at >= write.at:
                continue
            kinds = [p.kind for p in self.ledger.patches[earlier.at] if p.place == place]
            for kind in kinds:
                if kind == "insert" and not self.ledger.is_decided(earlier, version):
                    possible = {True}
                elif kind in ("insert", "delete"):
                    possible.add(kind == "insert")
        return possible

    def _check_retry(self, write):
        patches = self.ledger.patches
        original = patches[self.ledger.write_of[write.retries].at]
        expected = model.forced(original) if write.style == "force" else original
        assert write.at in patches, f"lost write: it was never queued: {write}"
        assert patches[write.at] == expected, f"wrong patches: {patches[write.at]} for {expected}"
        self._cleared[write.file].add(write.retries)

    def _check_offer(self, offer):
        """A leader may have read its batch before a withdrawal, but not before its last push."""
        last = self._last_offer.get(offer.file, 0)
        withdrawals = self._withdrawals[offer.file]
        withdrawn = {each.id for each in withdrawals if each.ended and each.ended < last}
        for mutation in offer.mutations:
            is_ignored = mutation.patches and mutation.id in withdrawn
            assert not is_ignored, f"withdrawal ignored: {mutation} is still sent"
        self._last_offer[offer.file] = offer.at

    # The end

    def _check_end(self, end):
        ledger = self.ledger
        ids = {write.at: id for id, write in ledger.write_of.items()}
        expected = {}
        for write in ledger.writes[end.file]:
            assert write.at in ledger.answers, f"lost write: it was never decided: {write}"
            if ledger.answers[write.at] and ids[write.at] not in self._cleared[end.file]:
                expected[ids[write.at]] = (ledger.patches[write.at], ledger.answers[write.at])
        kept = {mutation.id: (mutation.patches, code) for mutation, code in end.rejections}
        assert kept == expected, f"wrong rejections: {describe_difference(kept, expected)}"
        counts = (len(end.rejections), end.rejected, end.unsent)
        assert counts == (len(kept), len(kept), 0), f"wrong counts: {end}"
        assert end.rows == ledger.states[-1], (
            f"no convergence: {describe_difference(end.rows, ledger.states[-1])}"
        )


def _lowest(pairs):
    """Those pairs that no other is below in both parts."""
    lowest = []
    for pair in sorted(pairs):
        if not lowest or pair[1] < lowest[-1][1]:
            lowest.append(pair)
    return lowest


def _is_subsequence(part, whole):
    rest = iter(whole)
    return all(each in rest for each in part)
