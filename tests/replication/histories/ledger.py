"""Replays a history's server side on the model, and tells which write each mutation is.

It asserts that mutations are decided once, in each file's commit order, as the model decides them,
and that the server's rows are the model's after every push.
"""

from collections import defaultdict

from tests.replication.histories import model
from tests.replication.histories.events import Committed, Copied, Listed, Pushed, Withdrew, Wrote


class Ledger:
    """A write is named by its `at`. A *version* is an index into `states`."""

    def __init__(self, events, server):
        self._server = server
        self.states = [{}]
        """The server's rows after each transaction of the backend's and each decision."""
        self._causes = []
        """The event that led to each state but the first."""
        self.writes = defaultdict(list)
        """Each file's stored writes in commit order, its source's first."""
        self.write_of = {}
        """By the mutation's id."""
        self.patches, self.answers, self.decided_in = {}, {}, {}
        self._withdrawn = defaultdict(set)
        self._views = {}
        for event in events:
            self._take(event)

    def version_begun_by(self, time):
        return sum(cause.at < time for cause in self._causes)

    def version_ended_by(self, time):
        return sum(cause.ended < time for cause in self._causes)

    def is_decided(self, write, version):
        return self.decided_in.get(write.at, version + 1) <= version

    def view(self, file, version, count):
        """A version of the server's rows, with the undecided of a file's first writes on top."""
        if count == 0:
            return self.states[version]
        write = self.writes[file][count - 1]
        if (write.at, version) not in self._views:
            rows = self.view(file, version, count - 1)
            if not self.is_decided(write, version):
                assert write.at in self.patches, f"lost write: it was never queued: {write}"
                rows = model.laid_on(rows, self.patches[write.at])
            self._views[write.at, version] = rows
        return self._views[write.at, version]

    def _take(self, event):
        match event:
            case Wrote(stored=True):
                self.writes[event.file].append(event)
            case Copied():
                self.writes[event.file] = list(self.writes[event.source])
                self._withdrawn[event.file] = set(self._withdrawn[event.source])
            case Withdrew():
                self._withdrawn[event.file].add(event.id)
            case Committed():
                self._advance(model.with_changes(self.states[-1], event.changes), event)
            case Listed():
                self._take_list(event)
            case Pushed():
                self._take_push(event)

    def _advance(self, rows, cause):
        self.states.append(rows)
        self._causes.append(cause)

    def _take_list(self, event):
        """The unsent writes are the last ones."""
        writes = self.writes[event.file]
        first = len(writes) - len(event.mutations)
        assert first >= 0, f"invented write: more are unsent than were made: {event}"
        for write in writes[:first]:
            assert write.at in self.answers, f"lost write: neither decided nor unsent: {write}"
        for mutation, write in zip(event.mutations, writes[first:], strict=True):
            self._identify(mutation, write)

    def _take_push(self, event):
        writes = self.writes[event.file]
        for mutation in event.mutations:
            known = {write.at for write in self.write_of.values()}
            unknown = (write for write in writes if write.at not in known)
            write = self.write_of.get(mutation.id) or next(unknown, None)
            assert write in writes, f"invented write: {mutation} is none of file {event.file}'s"
            self._identify(mutation, write)
            if not mutation.patches:
                is_withdrawn = mutation.id in self._withdrawn[event.file]
                assert is_withdrawn, f"lost write: sent empty, though not withdrawn: {write}"
        for mutation, answer in zip(event.mutations, event.answers, strict=False):
            self._take_answer(mutation, answer, event)
        assert event.rows == self.states[-1], (
            f"not applied once: after {event.mutations}, the server differs from the model in "
            f"{describe_difference(event.rows, self.states[-1])}"
        )

    def _identify(self, mutation, write):
        same = self.write_of.setdefault(mutation.id, write) is write
        assert same, f"out of order: {mutation} is in the place of {write}"
        ids = [id for id, each in self.write_of.items() if each is write]
        assert len(ids) == 1, f"not applied once: two mutations stand for {write}"
        if mutation.patches:
            first = self.patches.setdefault(write.at, mutation.patches)
            assert mutation.patches == first, f"wrong patches: {mutation} was once {first}"

    def _take_answer(self, mutation, answer, event):
        write = self.write_of[mutation.id]
        if write.at in self.answers:
            first = self.answers[write.at]
            assert answer == first, f"another answer: {mutation} got {first}, and then {answer}"
            return
        for earlier in self.writes[event.file]:
            if earlier.at < write.at:
                assert earlier.at in self.answers, f"out of order: {write} overtook {earlier}"

        rows = self.states[-1]
        objections = self._server.objections(rows, mutation.patches)
        if answer is None:
            assert not objections, f"lost update: {mutation} was accepted despite {objections}"
            rows = self._server.apply(rows, mutation.patches)
        else:
            assert answer in objections, f"wrong refusal: {mutation} got {answer!r} on {rows}"
        self._advance(rows, event)
        self.answers[write.at], self.decided_in[write.at] = answer, len(self.states) - 1


def describe_difference(actual, expected):
    return "; ".join(
        f"{place}: {actual.get(place)} in the place of {expected.get(place)}"
        for place in actual | expected
        if actual.get(place) != expected.get(place)
    )
