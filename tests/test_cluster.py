"""The private PostgreSQL does what the tests of replication count on."""

import subprocess
import sys
import time
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo


def test_a_role_with_a_password_must_give_it(make_role):
    _, url = make_role(password="p@ss word")
    psycopg.connect(url).close()
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(make_conninfo(url, password="wrong"))


def test_a_role_keeps_its_name_and_only_a_pooler_forgets_its_session(
    make_role, entrance, shared_cluster
):
    name, url = make_role()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SET work_mem = '77MB'")
        found = connection.execute("SELECT current_user, current_setting('work_mem') = '77MB'")
        assert found.fetchone() == (name, entrance is shared_cluster)


def test_a_crash_is_recovered_from_and_a_stop_is_clean(own_cluster):
    own_cluster.execute("CREATE UNLOGGED TABLE fleeting AS SELECT 1")
    own_cluster.stop()
    own_cluster.start()
    assert own_cluster.execute("TABLE fleeting") == [(1,)]
    own_cluster.crash()
    own_cluster.start()
    assert own_cluster.execute("TABLE fleeting") == []


def test_a_standby_has_the_rows_and_can_be_promoted(own_cluster):
    own_cluster.execute("CREATE TABLE kept AS SELECT 1")
    standby = own_cluster.standby()
    assert standby.execute("SELECT pg_is_in_recovery(), * FROM kept") == [(True, 1)]
    standby.promote()
    standby.execute("DELETE FROM kept")


@pytest.mark.postgres
def test_a_killed_run_leaves_no_server_and_no_folder():
    program = "from tests.cluster import Cluster; c = Cluster(); print(c.folder); input()"
    with subprocess.Popen(
        [sys.executable, "-u", "-c", program],
        cwd=Path(__file__).parents[1],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as run:
        folder = Path(run.stdout.readline().strip())
        session = psycopg.connect(host=str(folder), port=5432, user="postgres", autocommit=True)
        run.kill()
    with session, pytest.raises(psycopg.OperationalError):
        session.execute("SELECT pg_sleep(60)")
    while folder.exists():
        time.sleep(0.05)
