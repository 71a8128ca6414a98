"""Names for stores that could mean something to SQL. Most are asked of SQLite itself."""

import _sqlite3
import ctypes
import sqlite3
from contextlib import closing

# What the grammar gives a meaning without calling it a keyword, and what localsync's own SQL names.
_IMPLIED = ["excluded", "new", "old", "main", "temp", "rowid", "oid", "true", "false"]
_COLUMNS = ["key", "value", "name", "seq", "kind", "store", "rows", "sql", "type", "tbl_name"]
# SQLite registers these only when they are first used, or is built without them.
_FUNCTIONS = ["json_each", "json_tree", "jsonb_each", "dbstat", "bytecode", "generate_series"]
_PUNCTUATED = [
    *"\"'`[];?%*.\\ \n",
    *['a"b', "a'b", '"a"', "[a]", "main.a", "a b", "--a", "/*a", ":a", "$a", "@a", "?1", "{a}"],
    *[
        "1",
        "1.0",
        "x'00'",
        "'); DROP TABLE _localsync_log; --",
        "sqlite",
        "sqlitex",
        "é☕",
        "a" * 999,
    ],
]


def _keywords():
    """Only SQLite's C interface lists them, and some builds of Python hide that."""
    try:
        library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
        count = library.sqlite3_keyword_count()
    except (OSError, AttributeError):
        return ["select", "table", "index", "order", "values", "null", "as", "on", "conflict"]
    words = []
    for number in range(count):
        text, length = ctypes.c_void_p(), ctypes.c_int()
        library.sqlite3_keyword_name(number, ctypes.byref(text), ctypes.byref(length))
        words.append(ctypes.string_at(text, length.value).decode().lower())
    return words


def _listed(pragma):
    with closing(sqlite3.connect(":memory:")) as sql:
        return [name for name, *_ in sql.execute(f"PRAGMA {pragma}")]


def all_names():
    names = {*_IMPLIED, *_COLUMNS, *_FUNCTIONS, *_PUNCTUATED, *_keywords()}
    names.update(_listed("module_list"), _listed("function_list"))
    names.update(f"pragma_{name}" for name in _listed("pragma_list"))
    return sorted(name for name in names if not name.startswith("sqlite_"))
