"""From an `indexes=` argument to the terms of each index."""

from collections.abc import Iterable

from localsync._query.expressions import node_of
from localsync._query.indexes import Terms
from localsync._query.ranks import Term


def index_terms(indexes: Iterable[object]) -> list[Terms]:
    """Check an `indexes=` argument, in which a tuple is one compound index."""
    if isinstance(indexes, str):
        indexes = [indexes]  # so that the error quotes the name, and not its first letter
    return [_terms_of(index) for index in indexes]


def _terms_of(index: object) -> Terms:
    terms = index if isinstance(index, tuple) else (index,)
    if not terms:
        raise ValueError("a compound index needs its terms, as in indexes=[(F.state, F.priority)]")
    for term in terms:
        if isinstance(term, Term):
            raise TypeError(f"an index serves either direction, so give it just {term.node.text}")
        if isinstance(term, list):
            raise TypeError("a compound index is a tuple, as in indexes=[(F.state, F.priority)]")
    return tuple(node_of(term, "indexes=") for term in terms)
