"""Putting a name into SQL, so that it means nothing there.

Quoting alone does not suffice. A store may be named `excluded`, `json_each` or
`pragma_user_version`, and its table then hides what SQLite means by that name. So no statement
uses a table-valued function, and every table or alias of our own starts with `_`, as no store does.
"""


def quote(name: str) -> str:
    """As the name of a table, an index or a trigger."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """As a string, where a parameter cannot stand: in a trigger or an index."""
    return "'" + text.replace("'", "''") + "'"
