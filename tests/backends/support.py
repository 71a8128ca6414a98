"""What the trials on both backends share."""

import re
from pathlib import Path

import psycopg
import pytest

import localsync

MANUAL = Path(__file__).parents[2] / "docs/postgres.md"


async def refusal_of(replication, write):
    with pytest.raises(localsync.RejectedError) as caught:
        await replication.confirm(write)
    return caught.value.rejection.refusal


def grant_as_the_manual_says(owner_url, role, schema, tables):
    """Run the manual's GRANT statements, with these names in place of its own."""
    grants = "\n".join(re.findall(r"(?m)^GRANT [^;]*;", MANUAL.read_text("utf-8")))
    names = {
        "TO app": f"TO {role}",
        "SCHEMA public": f"SCHEMA {schema}",
        "ON products, sales": "ON " + ", ".join(f"{schema}.{table}" for table in tables),
    }
    for in_the_manual, here in names.items():
        assert in_the_manual in grants
        grants = grants.replace(in_the_manual, here)
    with psycopg.connect(owner_url, autocommit=True) as connection:
        connection.execute(grants)
