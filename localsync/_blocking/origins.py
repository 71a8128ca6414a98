"""The collections that a blocking query reads."""

from typing import NamedTuple

from localsync._blocking.client import Client
from localsync._operations.declaration import Declaration
from localsync._query.indexes import Terms
from localsync._query.table import key_node
from localsync._values.records import RowCodec


class Origin(NamedTuple):
    """A collection, as a query's pipeline knows it."""

    client: Client
    declaration: Declaration

    @property
    def codec(self) -> RowCodec:
        return self.declaration.codec

    @property
    def table(self) -> None:
        """It has no rows in memory."""

    @property
    def indexes(self) -> list[Terms]:
        """With the key, if that is one field."""
        field = self.codec.key
        return self.declaration.indexes + ([(key_node(field),)] if isinstance(field, str) else [])
