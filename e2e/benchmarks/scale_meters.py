"""A gateway's process, and what it and PostgreSQL spend. localsync is never asked.

Requests come from the middleware in scale_gateway.py, connections and transactions from
PostgreSQL's statistics, and CPU time from Linux's /proc.
"""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import httpx
import psycopg
from psycopg.conninfo import conninfo_to_dict

from e2e.benchmarks.scale_machines import PATIENCE

ROOT = Path(__file__).parents[2]
SECONDS_BETWEEN_SAMPLES = 0.02
CONNECTIONS = """
SELECT count(*) FROM pg_stat_activity
WHERE datname = %s AND backend_type = 'client backend' AND application_name = 'gateway'
"""
TRANSACTIONS = "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = %s"


class Site(NamedTuple):
    """Where a running gateway and its PostgreSQL are."""

    url: str
    database_url: str
    gateway_pid: int
    postgres_pid: int


@contextmanager
def serving(database_url, postgres_pid):
    """One uvicorn worker, with the loop and the parser that it has with no extras."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "e2e.benchmarks.scale_gateway:make_app"]
    command += ["--factory", f"--port={port}", "--loop=asyncio", "--http=h11", "--log-level=error"]
    environment = os.environ | {"DATABASE_URL": f"{database_url}&application_name=gateway"}
    with subprocess.Popen(command, cwd=ROOT, env=environment) as uvicorn:
        try:
            while not is_listening(port):
                if uvicorn.poll() is not None:
                    raise RuntimeError("uvicorn did not start")
                time.sleep(0.05)
            yield Site(f"http://127.0.0.1:{port}", database_url, uvicorn.pid, postgres_pid)
        finally:
            uvicorn.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def cpu_seconds(pid, leave_out=()):
    """User and system time, of a process and of its children, living or dead."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):
            fields = path.read_text().rpartition(")")[2].split()
            process, parent = int(path.parent.name), int(fields[1])
            if pid in (process, parent) and process not in leave_out:
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


class Request(NamedTuple):
    token: str
    call: str
    seconds: float


class Totals(NamedTuple):
    seconds: float
    gateway_cpu: float
    postgres_cpu: float
    transactions: int


@dataclass
class Spell:
    """What happened in a stretch of time."""

    requests: list[Request]
    spent: Totals | None = None

    def calls(self, call):
        return [request for request in self.requests if request.call == call]


class Meters:
    """Its own session is in another database, and its CPU time is left out of PostgreSQL's."""

    def __init__(self, site):
        self.most_connections = 0
        self._site = site
        self._database = conninfo_to_dict(site.database_url)["dbname"]
        self._session = psycopg.connect(site.database_url, dbname="postgres", autocommit=True)
        self._client = httpx.Client(base_url=site.url, timeout=PATIENCE, trust_env=False)
        self._is_done = threading.Event()
        self._sampler = threading.Thread(target=self._sample_connections)

    def __enter__(self):
        self._sampler.start()
        return self

    def __exit__(self, *exception):
        self._is_done.set()
        self._sampler.join()
        self._session.close()
        self._client.close()

    def requests(self, *, waiting=0, polled=()):
        """Those that have ended since the last call. See `Tally.take` for the arguments."""
        response = self._client.post("/tally", json={"waiting": waiting, "polled": list(polled)})
        return [Request(*each) for each in response.raise_for_status().json()]

    @contextmanager
    def spell(self):
        """The block adds the requests, since it knows what to wait for."""
        spell, before = Spell([]), self._totals()
        yield spell
        spell.spent = Totals(*(b - a for a, b in zip(before, self._totals(), strict=True)))

    def _totals(self):
        return Totals(
            seconds=time.monotonic(),
            gateway_cpu=cpu_seconds(self._site.gateway_pid),
            postgres_cpu=cpu_seconds(self._site.postgres_pid, [self._session.info.backend_pid]),
            transactions=self._ask(TRANSACTIONS),
        )

    def _sample_connections(self):
        while not self._is_done.wait(SECONDS_BETWEEN_SAMPLES):
            self.most_connections = max(self.most_connections, self._ask(CONNECTIONS))

    def _ask(self, query):
        [(answer,)] = self._session.execute(query, [self._database]).fetchall()
        return answer
