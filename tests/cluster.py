"""A private PostgreSQL server, and a PgBouncer before it, for tests and benchmarks.

Each lives in a temporary folder that only its user can enter, and listens only on a socket there.
Neither will run as root, so root runs them as `nobody`. Every method blocks until it is done.
"""

import itertools
import os
import pwd
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import psycopg
from psycopg import sql

from tests import postgres_programs

SUPERUSER = "postgres"
PORT = 5432  # only a part of the socket's name
PATIENCE = 60  # seconds, for a server to start or stop

ACCESS = """\
local all +needs_password scram-sha-256
local all all trust
local replication all trust
"""

# Runs until its input ends, which is when the test's process closes it or dies, by SIGKILL too.
JANITOR = """
read -r _
if [ -f "$1/pid" ]; then kill -s "$2" "$(cat "$1/pid")"; sleep 2; fi
rm -rf "$1"
"""


def unprivileged():
    """The arguments of Popen that make a child of root an ordinary user."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Service:
    """A folder and the server that runs in it. Neither outlives the process that made them."""

    quit_signal = signal.SIGQUIT
    """What ends the server at once, with its children."""

    def __init__(self):
        # Not under pytest's folders, which only their owner can enter, and are long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="localsync-pg-"))
        self.socket = self.folder / f".s.PGSQL.{PORT}"
        self.log = self.folder / "log"
        self._process = None
        if user := unprivileged():
            os.chown(self.folder, user["user"], user["group"])
        self._janitor = subprocess.Popen(
            [
                "sh",
                "-c",
                JANITOR,
                "janitor",
                self.folder,
                self.quit_signal.name.removeprefix("SIG"),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self._end(self.quit_signal)
        self._janitor.communicate(b"\n")  # a forked child may hold the pipe open

    def url(self, database="postgres", *, user=SUPERUSER, password=None):
        login = quote(user, safe="")
        if password is not None:
            login += ":" + quote(password, safe="")
        return f"postgresql://{login}@/{quote(database, safe='')}?host={self.folder}&port={PORT}"

    def environment(self):
        """The variables that lead `postgresql:///name` here."""
        return {"PGHOST": str(self.folder), "PGPORT": str(PORT), "PGUSER": SUPERUSER}

    def _spawn(self, *command):
        with self.log.open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                env={"PATH": os.environ["PATH"], "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **unprivileged(),
            )

    def _run(self, *command):
        if self._spawn(*command).wait() != 0:
            raise RuntimeError(f"{command[0]} failed:\n{self.log.read_text()}")

    def _serve(self, *command):
        assert self._process is None, "it is running already"
        self._process = self._spawn(*command)
        (self.folder / "pid").write_text(str(self._process.pid))
        deadline = time.monotonic() + PATIENCE
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{self.log.read_text()}")
            time.sleep(0.02)

    def _answers(self):
        return psycopg.pq.PGconn.ping(self.url().encode()) == psycopg.pq.Ping.OK

    def _end(self, how):
        if self._process is None:
            return
        self._process.send_signal(how)
        self._process.wait(PATIENCE)
        self._process = None
        (self.folder / "pid").unlink()


class Cluster(Service):
    """A running server: `with Cluster() as cluster`, or `close()`.

    It has PostgreSQL's own defaults, but for `settings`. With `durable=False` it never waits for
    the disk. With `primary`, it is a standby that streams from that cluster.
    """

    def __init__(self, *, durable=True, settings=None, primary=None):
        programs = postgres_programs.find()
        super().__init__()
        self.programs = programs
        self.pg_dump = str(programs / "pg_dump")
        self.psql = str(programs / "psql")
        self.data = self.folder / "data"
        self._settings = {
            "listen_addresses": "",
            "unix_socket_directories": self.folder,
            "port": PORT,
            "fsync": "on" if durable else "off",
            "password_encryption": "scram-sha-256",
            # A container's /dev/shm is small, and a killed server would leave its files there.
            "dynamic_shared_memory_type": "mmap",
            **(settings or {}),
        }
        self._numbers = itertools.count(1)
        self._standbys = []
        try:
            if primary is None:
                self._initialize()
            else:
                self._follow(primary)
        except BaseException:
            self.close()
            raise

    def _initialize(self):
        options = ["--no-sync", "--no-locale", "--encoding=UTF8", "--auth=trust"]
        self._run(self.programs / "initdb", *options, "--username", SUPERUSER, self.data)
        (self.data / "pg_hba.conf").write_text(ACCESS)
        self.start()
        self.execute("CREATE ROLE needs_password")

    def _follow(self, primary):
        options = ["--no-sync", "--checkpoint=fast", "--write-recovery-conf"]
        self._run(self.programs / "pg_basebackup", *options, "-d", primary.url(), "-D", self.data)
        self.start()

    def close(self):
        for standby in self._standbys:
            standby.close()
        if self._janitor.returncode is None:
            super().close()

    def start(self):
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        self._serve(self.programs / "postgres", "-D", self.data, *options)

    def stop(self):
        """Shut down cleanly, ending every session."""
        self._end(signal.SIGINT)

    def crash(self):
        """Quit with no checkpoint. Commits that were only in memory are lost, and `start`
        recovers from the WAL, which empties unlogged tables."""
        self._end(signal.SIGQUIT)

    def standby(self):
        """A new, running copy that streams from this cluster, and is closed with it."""
        standby = Cluster(primary=self)
        self._standbys.append(standby)
        return standby

    def promote(self):
        """Make this standby a primary, with as much as it has received."""
        assert self.execute("SELECT pg_promote()") == [(True,)]

    def execute(self, statement, parameters=None, *, database="postgres"):
        """Run SQL as the superuser, on a connection of its own. Returns the rows, if any."""
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None

    def create_database(self, name=None):
        """Returns its name."""
        name = name or f"test_{next(self._numbers)}"
        self.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return name

    def drop_database(self, name):
        self.execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(sql.Identifier(name)))

    def create_role(self, *, password=None):
        """A role that may log in and has no grants. With a password, it must give it. Returns its
        name, which is new, since the databases of a cluster share its roles."""
        name = f"role_{next(self._numbers)}"
        statement = sql.SQL("CREATE ROLE {} LOGIN").format(sql.Identifier(name))
        if password is not None:
            statement += sql.SQL(" PASSWORD {} IN ROLE needs_password").format(password)
        self.execute(statement)
        return name


class Pooler(Service):
    """A running PgBouncer in transaction mode, for every database and role that needs no password.

    It gives out its server connections in turn and wipes each after every transaction, so a client
    that counts on a session's state fails at once, and not only under load.
    """

    quit_signal = signal.SIGKILL  # the signals that it handles differ between versions

    def __init__(self, program, cluster):
        super().__init__()
        users, configuration = self.folder / "users.txt", self.folder / "pgbouncer.ini"
        users.write_text(f'"{SUPERUSER}" ""\n')
        configuration.write_text(
            f"""\
[databases]
* = host={cluster.folder} port={PORT}

[pgbouncer]
unix_socket_dir = {self.folder}
listen_port = {PORT}
auth_type = trust
auth_file = {users}
auth_user = {SUPERUSER}
pool_mode = transaction
server_round_robin = 1
server_reset_query = DISCARD ALL
server_reset_query_always = 1
"""
        )
        try:
            self._serve(program, configuration)
        except BaseException:
            self.close()
            raise
