"""How a rule's SQL reads a field of a row.

An index is computed by whichever SQLite writes the row, so each version must give the same value.
And an index serves only a query with the same text, so this text is part of the file format.
"""

from hashlib import blake2b

from localsync._storage.quoting import literal
from localsync._values.codec import TAG


def part_name(kind: str, store: str, fields: tuple[str, ...]) -> str:
    """Of an index or a trigger. It ends in a hash, as the indexes of queries do."""
    digest = blake2b("\0".join([store, *fields]).encode(), digest_size=6).hexdigest()
    return f"_localsync_{kind}_{digest}"


def path(field: str, tag: str | None = None, inside: str = "") -> str:
    """To a field, or into the tagged value that it holds."""
    return literal(f'$."{field}"' + ("" if tag is None else f'."{TAG}{tag}"{inside}'))


def by_type(text: str, field: str, cases: str, *, unsure: str) -> str:
    """`cases` are WHEN clauses on the field's JSON type, in the row `text`.

    It is NULL for a missing field or a damaged row, and `unsure` where SQL may misread the row.
    """
    is_wrapped = f"json_type({text}, {path(TAG + 'dict')}) IS NOT NULL"
    return (
        f"(CASE WHEN typeof({text}) <> 'text' THEN {unsure} WHEN NOT json_valid({text}) THEN NULL "
        f"WHEN instr({text}, '\\u') AND ({_has_odd_escapes(text, field)}) THEN {unsure} "
        f"ELSE CASE coalesce(json_type({text}, {path(field)}), '') "
        f"WHEN '' THEN CASE WHEN {is_wrapped} THEN {unsure} END {cases} END END)"
    )


def _has_odd_escapes(text: str, field: str) -> str:
    """Only a plain tool escapes NUL or a name's letters, which versions read differently."""
    escapes = rf"lower(replace({text}, '\\', ''))"
    units = sorted({letter.encode("utf-16-be")[:2].hex() for letter in f"\0{field}"})
    return " OR ".join(rf"instr({escapes}, '\u{unit}')" for unit in units)
