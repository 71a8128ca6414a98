"""What a handler was shown, and whether its write still does that when it runs again."""

from typing import Any

from localsync._errors import ConflictError
from localsync._operations.store import Outcome
from localsync._query.table import Delta
from localsync._state.changes import Change, describe
from localsync._state.collection import CollectionState
from localsync._values.drafts import changed_fields, with_fields
from localsync._values.keys import Key
from localsync._values.records import Record, Row, RowCodec, same
from localsync._writes.prediction import Prediction


class Review:
    def __init__(self, prediction: Prediction, outcome: Outcome) -> None:
        self.proposed = prediction
        self.outcome = outcome
        self._vetted = prediction
        self._deltas: dict[CollectionState, Delta] = {
            state: {key: (touch.reads[key], new) for key, new in touch.writes.items()}
            for state, touch in prediction.touches.items()
        }

    def changes(self) -> list[Change[Any]]:
        changes = []
        for state, delta in self._deltas.items():
            changes += describe(state.codec, delta)
        return changes

    def has_vetted(self, prediction: Prediction) -> bool:
        return prediction is self._vetted

    def vet(self, rerun: Prediction) -> None:
        """Fail a rerun that differs from the proposal by more than a merge."""
        self._vetted = rerun
        if rerun.blind:
            return
        differing = self._other_rows_changed(rerun) + self._rows_not_as_proposed(rerun)
        if differing:
            state, key = differing[0]
            conflict = ConflictError(
                f"{state.codec.describe(key)} changed while the handler decided, so that the write "
                "no longer does what it approved; nothing was stored, so make the write again"
            )
            conflict.__cause__ = rerun.error
            rerun.fail(conflict)

    def _other_rows_changed(self, rerun: Prediction) -> list[tuple[CollectionState, Key]]:
        return [
            (state, key)
            for state, touch in rerun.touches.items()
            for key in touch.writes
            if key not in self._deltas.get(state, ())
        ]

    def _rows_not_as_proposed(self, rerun: Prediction) -> list[tuple[CollectionState, Key]]:
        """It reads every proposed row as part of the rerun, so that storage checks them too."""
        differing = []
        for state, delta in self._deltas.items():
            for key, (old, new) in delta.items():
                touch = rerun.touch(state)
                final = touch.read(key, guess=True)
                newest = touch.reads[key]
                failed = rerun.error is not None
                if failed or not _ends_as_proposed(state.codec, key, old, new, newest, final):
                    differing.append((state, key))
        return differing


def _ends_as_proposed(
    codec: RowCodec,
    key: Key,
    old: Record | None,
    new: Record | None,
    newest: Record | None,
    final: Record | None,
) -> bool:
    """The handler saw `old` become `new`, and the rerun turned `newest` into `final`."""
    if same(new, final):
        return True
    if new is None or final is None:
        return False

    def fields_of(record: Record | None) -> Row:
        return {} if record is None else codec.data(key, record)

    if not changed_fields(fields_of(new), fields_of(final)):
        return True
    if newest is None:
        return False
    proposed_fields = changed_fields(fields_of(old), fields_of(new))
    merged = with_fields(fields_of(newest), proposed_fields)
    return not changed_fields(merged, fields_of(final))
