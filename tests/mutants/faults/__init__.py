"""The planted faults. Importing a file declares its own."""

from tests.mutants.faults import (
    closure,
    engine,
    http,
    postgres,
    queries,
    replication,
    storage,
    values,
    writes,
)
from tests.mutants.planting import FAULTS

__all__ = [
    "FAULTS",
    "closure",
    "engine",
    "http",
    "postgres",
    "queries",
    "replication",
    "storage",
    "values",
    "writes",
]
