"""Making a refusal, and the form in which the server keeps one."""

from collections.abc import Sequence
from dataclasses import asdict

from localsync._values.codec import Fault, decode, encode
from localsync._values.limits import brief
from localsync._values.mutations import Patch, Refusal

WITHDRAWN = Refusal(code="withdrawn", message="the write was withdrawn before the server had it")


class Refused(Exception):
    """Ends the planning of a mutation that needs no look at the rows to be refused."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


def refuse(patch: Patch, code: str, problem: str, fields: Sequence[str] = ()) -> Refusal:
    message = f"store {patch.store!r}, key {brief(patch.key)}: {problem}"
    return Refusal(
        code=code, message=message, store=patch.store, key=patch.key, fields=tuple(fields)
    )


def outside(patch: Patch, scope_column: str) -> Refusal:
    return refuse(
        patch, "forbidden", "the row would be outside this remote's scope", [scope_column]
    )


def spelled(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))


def write_refusal(refusal: Refusal) -> str:
    """In hexadecimal, since its key and message may hold what PostgreSQL's text cannot."""
    parts = asdict(refusal) | {"fields": tuple(refusal.fields)}
    try:
        return encode(parts).hex()
    except Fault:  # a key that is as large as a whole row may be
        return encode(parts | {"key": None}).hex()


def read_refusal(stored: bytes) -> Refusal:
    return Refusal(**decode(stored))
