"""The rows of one collection: the committed ones, with this connection's pending writes on top.

The cache, the overlay and the mask each keep one part of that. This puts them together in `view`,
which is what readers and queries see, and is the only place that changes any of them.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from localsync._query.table import Delta, Table
from localsync._state.audience import Audience
from localsync._state.cache import Cache
from localsync._state.closure import Closure
from localsync._state.mask import Mask
from localsync._state.overlay import TOP, Changes, Layer, Overlay
from localsync._state.publisher import Publisher
from localsync._values.keys import Key
from localsync._values.records import Record, RowCodec, same

UNSEEN = Record(b"")
"""In what listeners are told: a row that was replaced or deleted without ever being in memory."""


class CollectionRows:
    def __init__(
        self,
        codec: RowCodec,
        closure: Closure,
        audience: Audience,
        publisher: Publisher,
        on_index_behind: Callable[[], object],
        *,
        on_demand: bool,
    ) -> None:
        self.view = Table(codec, on_index_behind)
        self.cache = Cache(on_demand=on_demand)
        self.overlay = Overlay()
        self.mask = Mask(self.cache, closure)
        self._audience = audience
        self._publisher = publisher
        self._on_demand = on_demand
        # What has happened since the last publication, besides the view's own changes:
        self._committed_before: dict[Key, Record | None] = {}
        self._to_redraw: dict[Key, object] = {}
        self._unseen: list[Key] = []
        self._was_reset = False

    # What a write sees

    @property
    def fingerprint(self) -> int:
        """Of the committed rows and the layers in sight."""
        return self.cache.mark ^ self.overlay.mark

    def fingerprint_beneath(self, layer: Layer) -> int:
        """Of the committed rows and the layers below this one, as far as it needs to know."""
        if not layer.scanned:
            return 0  # comparing the few rows that it read is cheaper than adding up the layers
        return self.cache.mark ^ self.overlay.mark_before(layer.order)

    def beneath(self, order: int, key: Key, assumed: Record | None = None) -> Record | None:
        """The row that a write at `order` finds; `assumed`, if memory does not know."""
        if key in self.overlay.written:
            layer = self.overlay.last_writer_before(order, key)
            if layer is not None:
                return layer.writes[key]
        return self.cache.records.get(key, None if self.cache.complete else assumed)

    def finder(self, order: int) -> Callable[[Key], Record | None]:
        """`beneath`, for many keys."""
        return partial(self.beneath, order) if self.overlay.written else self.cache.records.get

    def knows_beneath(self, order: int, key: Key) -> bool:
        return self.cache.knows(key) or self.overlay.last_writer_before(order, key) is not None

    def wind_to(self, horizon: int) -> None:
        """Make the view show the layers up to this order, or with `TOP` what readers see.

        Below `TOP` it is for a write to scan, and sees through the mask. Publishing winds it back.
        """
        if horizon != self.overlay.horizon:
            self._redraw([*self.overlay.move_horizon(horizon), *self.mask.hidden])
        if self._to_redraw:
            keys, self._to_redraw = self._to_redraw, {}
            self.view.write({key: self._in_sight(key) for key in keys})

    def try_out(self, changes: Changes) -> None:
        """Let a running write's own queries see these. It is laid or discarded in this event."""
        self._draw(changes)

    def _redraw(self, keys: Iterable[Key]) -> None:
        """Have these rows worked out again before the view is next used: only once, however many
        writes to them run again meanwhile."""
        self._to_redraw.update(dict.fromkeys(keys))
        self._publisher.note_rows(self)

    # Pending writes

    def lay(self, layer: Layer) -> None:
        if not self.overlay.add(layer):
            self._redraw(layer.writes)
        elif self._audience.listeners or self.view.observed:
            self._draw(layer.writes)
        else:
            self.view.write(layer.writes, quiet=True)

    def extend(self, layer: Layer, key: Key, old: Record | None, new: Record) -> None:
        """Add a row to the topmost layer, which writes others already."""
        layer.reads[key] = old
        layer.writes[key] = new
        self.overlay.add_row(layer, key)
        if self._audience.listeners or self.view.observed:
            self._draw({key: new})
        else:
            self.view.put_quietly(key, new)

    def _draw(self, changes: Changes) -> None:
        self.view.write(changes)
        self._publisher.note_rows(self)

    def lift(self, layer: Layer) -> None:
        self.overlay.remove(layer)
        self._redraw(layer.writes)

    def exchange(self, old: Layer, new: Layer) -> None:
        self.overlay.exchange(old, new)
        self._to_redraw |= old.writes
        self._to_redraw |= new.writes
        self._publisher.note_rows(self)

    def move(self, layer: Layer, order: int) -> None:
        self.overlay.remove(layer)
        layer.order = order
        self.lay(layer)

    def commit(self, layers: Sequence[Layer], writes: Changes) -> None:
        """The lowest layers, which add up to `writes`, become committed rows.

        The view shows them already, and the writes above them find just what they did before.
        """
        self.wind_to(TOP)
        fingerprint = self.fingerprint
        self.overlay.remove_lowest(layers)
        if writes:
            self._note_committed(writes)
            self.mask.reveal(writes)
            self.cache.store(writes, mark=fingerprint ^ self.overlay.mark)
            if self._on_demand or self._committed_before:
                self._publisher.note_rows(self)

    def salvage(self, layer: Layer, *, stored: bool) -> None:
        """After a fault, which may have come before this layer was laid or after it was removed."""
        laid = self.overlay.last_before(layer.order + 1)  # which may be of the write's run before
        if laid is not None and laid.order == layer.order:
            if stored:
                self.receive(laid.writes, own=True)
            self.lift(laid)
        self._redraw(layer.writes)

    # Committed rows

    def receive(self, changes: Changes, *, existed: Iterable[Key] = (), own: bool = False) -> None:
        """Take in rows that changed. Those that `existed` had a row before, in memory or not."""
        if not changes:
            return
        if self.mask.is_on and not own:
            self._hide(changes)
        else:
            self._note_unseen(existed)
            self._note_committed(changes)
            self.mask.reveal(changes)
            observed = self.view.observed or self._audience.wants_every_row
            self._show(changes, quiet=not observed)
        self.cache.store(changes)
        self._publisher.note_rows(self)

    def replace(self, records: Mapping[Key, Record], *, own: bool = False) -> None:
        """Take in the whole store."""
        old = self.cache.records
        changes: Changes = records
        if old or self.mask.hidden:
            different = {key: new for key, new in records.items() if not same(old.get(key), new)}
            gone = dict.fromkeys(old.keys() - records.keys())
            hidden = {key: records.get(key) for key in self.mask.hidden}
            changes = different | gone | hidden
        if not self.cache.complete:
            self.cache.mark_complete()
        self.receive(changes, own=own)

    def learn(self, rows: Changes) -> None:
        """Take in rows that did not change, but that memory may lack."""
        unknown = {key: record for key, record in rows.items() if not self.cache.knows(key)}
        if not self._on_demand:
            self.receive(unknown)  # to its listeners, they are part of the load
        elif unknown:
            self._show(unknown, quiet=True)
            self.cache.add(unknown)
            self._publisher.note_rows(self)

    def learn_all(self, records: Mapping[Key, Record]) -> None:
        """Take in a load. A row that is known already is at least as new as the load's."""
        if self.cache.complete:
            return
        if self.cache.records or self._on_demand:
            self.learn(records)
            self.cache.mark_complete()
        else:
            self.replace(records)
        self._publisher.note_rows(self)

    def assume_complete(self) -> None:
        """Every key that memory lacks has no row."""
        self.cache.mark_complete()

    def skip(self, keys: Collection[Key]) -> None:
        """These rows of an on-demand store changed, and match no query, so they were not read."""
        if not keys:
            return
        if self.mask.is_on:
            self._hide(keys)
        else:
            self._show(dict.fromkeys(keys), quiet=False)
        self.cache.skip(keys)
        self._publisher.note_rows(self)

    def reset(self, *, own: bool = False) -> None:
        """Any row of an on-demand store may have changed."""
        if self.mask.is_on and not own:
            self._hide(self.cache.records)
        else:
            known = dict.fromkeys([*self.cache.records, *self.mask.hidden])
            self.mask.reveal(known)
            self._show(known, quiet=True)
            self._was_reset = True
            for search in self._audience.searches:
                search.restart()
        self.cache.reset()
        self._publisher.note_rows(self)

    def free(self) -> None:
        self.wind_to(TOP)
        self.view.clear()
        self.cache.reset()

    # What an on-demand collection keeps

    def hold(self, keys: Iterable[Key]) -> None:
        self.cache.hold(keys)

    def release(self, keys: Iterable[Key]) -> None:
        self.cache.release(keys)
        self._publisher.note_rows(self)

    def open_journal(self) -> set[Key]:
        return self.cache.open_journal()

    def close_journal(self, journal: set[Key]) -> None:
        self.cache.close_journal(journal)
        if journal:  # the rows that it held are to be swept
            self._publisher.note_rows(self)

    # Publishing

    def announce(self) -> bool:
        """Queue the news for the listeners, and feed the live queries. True if there was any."""
        self.wind_to(TOP)
        delta = None
        audience = self._audience
        if self._was_reset:
            self._was_reset = False
            audience.listeners.post(None)
            audience.committed_listeners.post(None)
        if self.view.observed or audience.listeners:
            delta = self.view.take_delta()
            if audience.listeners:
                self._tell_listeners(delta)
            if delta:
                self.view.feed(delta)
        else:
            self.view.drop_delta()
        if self._committed_before:
            self._tell_committed_listeners()
        if self._on_demand:
            self._show(dict.fromkeys(self.cache.sweep()), quiet=True)
        return bool(delta)

    def settle_queries(self) -> None:
        self.view.settle()

    def _tell_listeners(self, delta: Delta) -> None:
        listeners = self._audience.listeners
        if self._on_demand:
            # A write can leave a row that memory does not have, which is no sign that it is gone.
            unknown = [
                key
                for key, (_, new) in delta.items()
                if new is None and not self.knows_beneath(TOP, key)
            ]
            if unknown:
                listeners.post(None)
            delta = delta | {key: (UNSEEN, self.view.records.get(key)) for key in self._unseen}
            self._unseen = []
            for key in unknown:
                del delta[key]
        if delta:
            listeners.post(delta)

    def _tell_committed_listeners(self) -> None:
        before, self._committed_before = self._committed_before, {}
        delta: Delta = {}
        for key, old in before.items():
            new = self.mask.shown(key)
            if not same(old, new):
                delta[key] = old, new
        if delta:
            self._audience.committed_listeners.post(delta)

    def _note_committed(self, keys: Iterable[Key]) -> None:
        """These committed rows are about to change."""
        if self._audience.committed_listeners:
            for key in keys:
                self._committed_before.setdefault(key, self.mask.shown(key))

    def _note_unseen(self, existed: Iterable[Key]) -> None:
        if not (self._on_demand and self._audience.wants_every_row):
            return
        unseen = [key for key in existed if not self.cache.knows(key)]
        if self._audience.listeners:
            self._unseen += [key for key in unseen if key not in self.overlay.written]
        if self._audience.committed_listeners:
            self._committed_before |= dict.fromkeys(unseen, UNSEEN)

    def _in_sight(self, key: Key) -> Record | None:
        horizon = self.overlay.horizon
        layer = self.overlay.last_writer_before(horizon + 1, key)
        if layer is not None:
            return layer.writes[key]
        if horizon == TOP:
            return self.mask.shown(key)
        return self.cache.records.get(key)

    def _hide(self, keys: Iterable[Key]) -> None:
        self.wind_to(TOP)
        self.mask.hide(keys)

    def _show(self, committed: Changes, *, quiet: bool) -> None:
        """Put committed rows in the view, unless a pending write or the mask covers them."""
        self.wind_to(TOP)
        written, hidden = self.overlay.written, self.mask.hidden
        if written or hidden:
            committed = {
                key: record
                for key, record in committed.items()
                if key not in written and key not in hidden
            }
        self.view.write(committed, quiet=quiet)
