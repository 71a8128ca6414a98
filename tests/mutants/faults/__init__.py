"""The planted faults. Importing a file declares its own."""

from tests.mutants.faults import (
    blocking,
    closure,
    engine,
    http,
    postgres,
    queries,
    replication,
    rules,
    storage,
    values,
    writes,
)
from tests.mutants.planting import FAULTS

__all__ = [
    "FAULTS",
    "blocking",
    "closure",
    "engine",
    "http",
    "postgres",
    "queries",
    "replication",
    "rules",
    "storage",
    "values",
    "writes",
]
