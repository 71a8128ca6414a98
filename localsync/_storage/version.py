"""The oldest SQLite that works.

Every write is an upsert, which came with 3.24.0. The log's triggers hold upserts too, so an older
SQLite cannot even read a database's schema, and would report a sound file as damaged.

On-demand queries ask for more: the JSON functions, as 3.31.0 has them. That is not checked here,
since a program whose collections are all eager works without them.
"""

import sqlite3

from localsync._errors import StorageError

_OLDEST = (3, 24, 0)


def check_sqlite_version() -> None:
    if sqlite3.sqlite_version_info < _OLDEST:
        needed = ".".join(map(str, _OLDEST))
        raise StorageError(
            f"this Python uses SQLite {sqlite3.sqlite_version}, and localsync needs {needed} or "
            "later; upgrade the system's SQLite library, or use a Python that brings its own, "
            "such as uv's or conda-forge's"
        )
