"""The rows that a source has passed on to the rest of its query.

Under a `limit`, a source passes on only a prefix of the order: every match up to a *frontier*. When
too few of those are left it reads on from there, and when there are too many it cuts them back.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from localsync._query.lookups import Lookup
from localsync._query.nodes import Row
from localsync._query.operators import Changes, Item
from localsync._query.ranks import Rank
from localsync._values.keys import Key


class Keeper(Protocol):
    """What must keep the rows of a prefix in memory."""

    def hold(self, keys: Iterable[Key]) -> None: ...

    def release(self, keys: Iterable[Key]) -> None: ...


class Prefix:
    def __init__(
        self, need: int | None, lookup: Lookup | None = None, keeper: Keeper | None = None
    ) -> None:
        """`need` is how many rows from the start of the order the query can see.

        With a `lookup` it passes on only the rows that that wants.
        """
        self._need = need
        self._lookup = lookup
        self._keeper = keeper
        self.ample = 2 * (need or 0) + 8
        """A length that lets many rows leave before more must be read."""
        self.frontier: Rank | None = None
        """None if every match is passed on."""
        self._room = 2 * self.ample
        self._changes: Changes = {}
        self._members: dict[Key, Item] | None = None
        """What was passed on. It is not kept where nothing would ever be done with it."""
        if need is not None or keeper is not None:
            self._members = {}

    def pull(self) -> Changes:
        """What has changed since the last call."""
        if self._lookup is not None:
            self._pass({**self._lookup.take_unwanted()})
        changes, self._changes = self._changes, {}
        return changes

    # Its length

    def __len__(self) -> int:
        return len(self._members or ())

    def __iter__(self) -> Iterator[Key]:
        return iter(self._members or ())

    def is_short(self) -> bool:
        if self.frontier is None or self._members is None or self._need is None:
            return False
        return len(self._members) < self._need

    def is_long(self) -> bool:
        if self._members is None or self._need is None:
            return False
        return len(self._members) > self._room

    def has_within(self, frontier: Rank, count: int) -> bool:
        members = self._members or {}
        if len(members) < count:
            return False
        return sum(_is_within(item, frontier) for item in members.values()) >= count

    def note_cost(self, examined: int) -> None:
        """A prefix that was dear to read is kept long, so that it is seldom read again."""
        self._room = max(self._room, 2 * examined)

    def last_to_keep(self) -> tuple[Rank, Key, Row]:
        """Where a long prefix is to be cut."""
        assert self._members is not None
        ranked = sorted((rank, key, row) for key, (row, rank) in self._members.items() if rank)
        return ranked[self._room // 2]

    def cut_back(self, frontier: Rank) -> None:
        """Cut a long prefix. If ties keep it long, it is given the room, and not cut again."""
        self.end_at(frontier)
        self.note_cost(len(self._members or ()))

    def end_at(self, frontier: Rank) -> None:
        self.frontier = frontier
        members = self._members or {}
        self._pass({key: None for key, item in members.items() if not _is_within(item, frontier)})

    # Its rows

    def update(self, changed: Mapping[Key, object], matches: Changes) -> None:
        """Some rows changed, of which these match now."""
        if self._lookup is not None:
            matches = self._lookup.admit(changed, matches)
        if self._members is None:
            if len(matches) < len(changed):
                self._changes |= dict.fromkeys(changed)
            self._changes |= matches
            return
        frontier = self.frontier
        if frontier is not None:
            matches = {key: item for key, item in matches.items() if _is_within(item, frontier)}
        self._pass(dict.fromkeys(changed.keys() & self._members.keys()) | matches)

    def clear(self) -> None:
        """Take every row back."""
        self.frontier = None
        self._pass(dict.fromkeys(self._members or ()))
        if self._lookup is not None:
            self._lookup.start_over()

    def stop_looking_up(self) -> None:
        assert self._lookup is not None
        self._lookup.end()
        self._lookup = None

    def take_everything(self) -> None:
        """All the matches are about to come, so there will be no more to read."""
        self.clear()
        self._members = None

    def fill(self, matches: Changes) -> None:
        """As `update`, for rows that cannot have been passed on unless they are among these."""
        if self._members is None and self._lookup is None and not self._changes:
            self._changes = matches  # not copied, as this may be a whole store
        else:
            self.update(matches, matches)

    def _pass(self, changes: Changes) -> None:
        self._changes |= changes
        members = self._members
        if members is None:
            return
        if self._keeper is not None:
            self._keeper.hold([key for key, item in changes.items() if item and key not in members])
            self._keeper.release([key for key, item in changes.items() if not item])
        for key, item in changes.items():
            if item is None:
                del members[key]
            else:
                members[key] = item


def _is_within(item: Item | None, frontier: Rank) -> bool:
    return item is not None and item[1] is not None and item[1] <= frontier
