"""How one table is replicated."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass

from localsync._postgres.statements import checked_text

OPERATIONS = ("insert", "update", "delete")


@dataclass(frozen=True)
class Table:
    """A table to replicate, with all its options, for `Postgres.install`.

    The table needs a primary key, whose columns are the store's key fields, in the same order. Key
    and scope columns hold integers, text or UUIDs.

    Attributes:
        name: The table's name, as it is spelled in the catalog, with no quotes and no schema.
        schema: Its schema. None finds it by the search path.
        store: The name of its store on the machines. None means the table's name.
        scope: The column that says whose a row is; its name is also the scope's. Or
            `{scope name: column}`, of one entry. With None, every scope shares the table.
        pull: False makes it upload only: a row leaves the machine once its writes are decided.
        allow: Which of "insert", "update" and "delete" machines may do. None allows all three,
            except that a scoped remote may then only read a shared table.
        columns: The only columns that machines see, besides the key and the scope. None for all.
        writable: The only columns that they set, besides the key and the scope of a new row. None
            for all that they see.

    Raises:
        TypeError: An option has the wrong type.
        ValueError: A name is empty, `scope` has not one entry, or `allow` has another word.

    Example:
        ```python
        from localsync.postgres import Table

        products = Table("products", allow=["update"], writable=["stock"])
        sales = Table("till_sale", store="sales", scope={"shop": "shop_id"})
        ```
    """

    name: str
    _: KW_ONLY
    schema: str | None = None
    store: str | None = None
    scope: str | Mapping[str, str] | None = None
    pull: bool = True
    allow: Collection[str] | None = None
    columns: Collection[str] | None = None
    writable: Collection[str] | None = None

    def __post_init__(self) -> None:
        _check_name(self.name, "a table's name")
        for option in ("schema", "store"):
            if getattr(self, option) is not None:
                _check_name(getattr(self, option), option)
        if not isinstance(self.pull, bool):
            raise TypeError(f"pull must be True or False, not {self.pull!r}")
        object.__setattr__(self, "scope", _checked_scope(self.scope))
        for option in ("allow", "columns", "writable"):
            object.__setattr__(self, option, _checked_names(getattr(self, option), option))
        for operation in self.allow or ():
            if operation not in OPERATIONS:
                raise ValueError(f"allow takes 'insert', 'update' and 'delete', not {operation!r}")


def scope_of(table: Table) -> tuple[str, str] | tuple[None, None]:
    """The name of its scope, and the column."""
    if table.scope is None:
        return None, None
    if isinstance(table.scope, str):
        return table.scope, table.scope
    [(name, column)] = table.scope.items()
    return name, column


def _check_name(name: object, what: str) -> None:
    if not checked_text(name, what):
        raise ValueError(f"{what} must not be empty")


def _checked_scope(scope: object) -> str | dict[str, str] | None:
    if scope is None:
        return None
    if isinstance(scope, str):
        _check_name(scope, "scope")
        return scope
    if not isinstance(scope, Mapping):
        raise TypeError(f"scope must be a column or {{scope name: column}}, not {scope!r}")
    if len(scope) != 1:
        raise ValueError(f"scope must have one entry, not {scope!r}")
    [(name, column)] = scope.items()
    _check_name(name, "a scope's name")
    _check_name(column, "a scope's column")
    return {name: column}


def _checked_names(names: object, option: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(f"{option} must be a list of names or None, not {names!r}")
    checked = tuple(names)
    for name in checked:
        _check_name(name, f"each name in {option}")
    return checked
