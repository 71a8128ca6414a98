"""Replicating through the tables of a PostgreSQL database. It needs the extra `postgres`."""

try:
    import psycopg as _psycopg  # noqa: F401
except ImportError as _error:
    raise ImportError(
        "localsync.postgres needs psycopg 3: install localsync with its extra `postgres`, "
        'or run: pip install "psycopg[binary]"',
        name="psycopg",
    ) from _error

from localsync._postgres.server import Postgres
from localsync._postgres.table import Table

__all__ = ["Postgres", "Table"]

# Reprs and tracebacks show the name that users import, and not the private module's.
for _name in __all__:
    globals()[_name].__module__ = __name__
