"""The refusals that every server of ours gives alike."""

from collections.abc import Sequence

from localsync._values.limits import brief
from localsync._values.mutations import Patch, Refusal

WITHDRAWN = Refusal(code="withdrawn", message="the write was withdrawn before the server had it")


def refuse(patch: Patch, code: str, problem: str, fields: Sequence[str] = ()) -> Refusal:
    message = f"store {patch.store!r}, key {brief(patch.key)}: {problem}"
    return Refusal(
        code=code, message=message, store=patch.store, key=patch.key, fields=tuple(fields)
    )


def exists(patch: Patch) -> Refusal:
    return refuse(patch, "exists", "the server already has a row with this key")


def conflict(patch: Patch, changed: Sequence[str]) -> Refusal:
    return refuse(patch, "conflict", f"someone else has changed {spelled(changed)}", changed)


def cannot_add(patch: Patch, name: str) -> Refusal:
    problem = f"field {brief(name)} is no number to add to, or the sum is too large"
    return refuse(patch, "invalid", problem, [name])


def spelled(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))
