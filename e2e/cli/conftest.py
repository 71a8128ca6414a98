import pytest

from e2e.cli.support import Cli, plain_sql


@pytest.fixture
async def cli():
    runner = Cli()
    yield runner
    await runner.end_all()


@pytest.fixture
async def big(db):
    """A store of 20,000 rows: many pages, and far more than a pipe holds."""
    rows = await db.collection("big", mode="on-demand")
    plain_sql(
        db.path,
        """WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 19999)
        INSERT INTO big SELECT i, json_object('id', i, 'pad', printf('%040d', i)) FROM n""",
    )
    return rows
