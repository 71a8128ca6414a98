"""Finds PostgreSQL's programs for the tests. Run as a module, it installs them if there are none.

`LOCALSYNC_POSTGRES_BIN` names the folder to use. Without it, the first of these that has a
supported server is taken: PATH, Debian's folders (newest first), and this venv's `postgres/bin`.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

OLDEST_MAJOR = 13
PROGRAMS = ["initdb", "postgres", "pg_basebackup", "pg_dump", "psql", "pgbench"]
IN_VENV = Path(sys.prefix, "postgres")
ADVICE = f"""\
The tests need the programs of PostgreSQL {OLDEST_MAJOR} or later, but no running server. Do one of:
    sudo apt-get install postgresql
    micromamba create -p {IN_VENV} -c conda-forge postgresql
    export LOCALSYNC_POSTGRES_BIN=<the folder that has {", ".join(PROGRAMS)}>"""


class NoPostgresError(Exception):
    pass


def major_version(folder):
    """Of the server in this folder, or 0 if a program is missing."""
    if not all((folder / program).exists() for program in PROGRAMS):
        return 0
    banner = subprocess.check_output([folder / "postgres", "--version"], text=True)
    return int(re.search(r"\d+", banner)[0])


def candidates():
    if named := os.environ.get("LOCALSYNC_POSTGRES_BIN"):
        return [Path(named).absolute()]
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=major_version, reverse=True)
    if on_path := shutil.which("initdb"):
        folders.insert(0, Path(on_path).resolve().parent)
    return [*folders, IN_VENV / "bin"]


@functools.cache
def find():
    """The folder that has the programs."""
    folders = candidates()
    for folder in folders:
        if major_version(folder) >= OLDEST_MAJOR:
            return folder
    raise NoPostgresError(f"No PostgreSQL in {', '.join(map(str, folders))}.\n{ADVICE}")


def install():
    """Debian's build for root, whose venv the server's user may not be allowed to read."""
    if os.geteuid() == 0 and shutil.which("apt-get"):
        unattended = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["apt-get", "update", "-qq"])
        subprocess.run(["apt-get", "install", "-qq", "-y", "postgresql"], env=unattended)
    elif shutil.which("micromamba"):
        create = ["micromamba", "create", "-q", "-y", "-p", IN_VENV, "-c", "conda-forge"]
        subprocess.run([*create, "postgresql"])


def main():
    try:
        find()
    except NoPostgresError:
        if not os.environ.get("LOCALSYNC_POSTGRES_BIN"):
            install()
    try:
        print(f"PostgreSQL {major_version(find())}, from {find()}")
    except NoPostgresError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
