"""The refusals that only PostgreSQL gives, and the form in which it keeps any."""

from dataclasses import asdict

from localsync._replication.refusals import refuse
from localsync._values.codec import Fault, decode, encode
from localsync._values.mutations import Patch, Refusal


class Refused(Exception):
    """Ends the planning of a mutation that needs no look at the rows to be refused."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


def outside(patch: Patch, scope_column: str) -> Refusal:
    return refuse(
        patch, "forbidden", "the row would be outside this remote's scope", [scope_column]
    )


def write_refusal(refusal: Refusal) -> str:
    """In hexadecimal, since its key and message may hold what PostgreSQL's text cannot."""
    parts = asdict(refusal) | {"fields": tuple(refusal.fields)}
    try:
        return encode(parts).hex()
    except Fault:  # a key that is as large as a whole row may be
        return encode(parts | {"key": None}).hex()


def read_refusal(stored: bytes) -> Refusal:
    return Refusal(**decode(stored))
