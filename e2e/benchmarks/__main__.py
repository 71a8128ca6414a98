"""Measures localsync beside its peers, or with --against beside an earlier build of itself.

`make bench`, `make bench ARGS="--rounds 3 inserts"`, `make bench ARGS="--against main"`.
"""

import argparse
import platform
import re
import sqlite3
import sys
from pathlib import Path

from e2e.benchmarks import (
    against,
    blocking,
    claims,
    live_queries,
    on_demand,
    one_process,
    processes,
    replication_loads,
    replication_server,
    replication_writes,
    report,
    rules,
    scale,
    seeks,
    stalls,
    typed_writes,
)

DOCS = Path(__file__).parents[2] / "docs"
VERSIONS = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
ROUNDS_BESIDE_PEERS = 7
ROUNDS_AGAINST_COMMIT = 6

# Each workload, with the functions that it gets localsync's own figures from.
OWN_SIDES = {
    **one_process.OWN_SIDES,
    **processes.OWN_SIDES,
    **stalls.OWN_SIDES,
    **live_queries.OWN_SIDES,
    **on_demand.OWN_SIDES,
    **typed_writes.OWN_SIDES,
}
# These use what release 0.1.0 lacks, so --against leaves them out.
BLOCKING = [blocking.blocking_calls, blocking.script, rules.expiry, rules.unique]
NEWER = [*BLOCKING, claims.claims, seeks.seeks]
SCREENS = [claims.claims, seeks.seeks, stalls.stalls]
# Each workload that needs PostgreSQL, with its rounds. --against leaves them out.
REPLICATION = {
    replication_loads.first_load: 5,
    replication_loads.large_load: 1,
    replication_writes.sending: 5,
    replication_writes.outbox: 5,
    replication_writes.across_machines: 5,
    replication_server.triggers: 5,
    replication_server.long_log: 5,
}
SCALE = {scale.idle_machines: 1, scale.busy_machines: 1}
WITH_A_SERVER = REPLICATION | SCALE
# The typed writes have no peer, and mean something only with --against.
CORE = [each for each in OWN_SIDES if each not in (stalls.stalls, typed_writes.typed)]
# Each group has a table of its own in the manual, in this order.
GROUPS = {
    "core": CORE,
    "blocking": BLOCKING,
    "screens": SCREENS,
    "replication": REPLICATION,
    "scale": SCALE,
}
WORKLOADS = {workload.__name__: workload for workload in [*OWN_SIDES, *NEWER, *WITH_A_SERVER]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        help=f"of {', '.join(WORKLOADS)}; or a group, of {', '.join(GROUPS)}; all by default",
    )
    parser.add_argument(
        "--rounds",
        type=int,
        help=f"{ROUNDS_BESIDE_PEERS} by default, fewer for replication and scale, "
        f"or {ROUNDS_AGAINST_COMMIT} with --against",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--publish", action="store_true", help="rewrite each group's table in docs")
    mode.add_argument(
        "--against",
        metavar="COMMIT",
        help="compare the working tree with this commit; exit 1 if a row is worse by over a tenth",
    )
    options = parser.parse_args()
    names = expanded(options.workloads)
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()!r}")
    if options.publish and not GROUPS.keys() >= set(options.workloads):
        parser.error("--publish needs whole groups")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")

    if options.against is None:
        print(VERSIONS)
        for asked in options.workloads or GROUPS:
            comparisons = beside_peers(expanded([asked]), options.rounds)
            print(f"\n{report.table(comparisons)}", flush=True)
            if options.publish:
                publish(asked, comparisons)
        return
    if any(WORKLOADS[name] in WITH_A_SERVER for name in names):
        parser.error("--against does not run the workloads of replication and scale")
    if newer := [name for name in names if WORKLOADS[name] in NEWER]:
        parser.error(f"--against does not run the workload {newer[0]!r}")
    names = names or [workload.__name__ for workload in OWN_SIDES]
    try:
        against_commit(options.against, names, options.rounds or ROUNDS_AGAINST_COMMIT)
    except against.NoSuchBuild as error:
        parser.error(str(error))


def expanded(names):
    members = {name: [workload.__name__ for workload in group] for name, group in GROUPS.items()}
    return [each for name in names for each in members.get(name, [name])]


def beside_peers(names, rounds):
    """For each row of the table, its figure in each round."""
    comparisons = {}
    for name in names:
        print(f"measuring {name}", file=sys.stderr)
        workload = WORKLOADS[name]
        for _ in range(rounds or WITH_A_SERVER.get(workload, ROUNDS_BESIDE_PEERS)):
            for figure in workload():
                comparisons.setdefault((figure.workload, figure.peer), []).append(figure)
    return list(comparisons.values())


def publish(group, comparisons):
    """As soon as it is measured, so that a failure in a later group does not lose it."""
    page = DOCS / "performance.md"
    text = page.read_text()
    tables = re.finditer(r"(?m)^\| Workload \| localsync \|.*(\n\|.*)*", text)
    old = dict(zip(GROUPS, tables, strict=True))[group]
    page.write_text(text[: old.start()] + report.table(comparisons) + text[old.end() :])
    if group == "core":
        (DOCS / "performance.svg").write_text(report.chart(comparisons))


def against_commit(commit, names, rounds):
    rows = against.compare(commit, {name: OWN_SIDES[WORKLOADS[name]] for name in names}, rounds)
    print(f"{VERSIONS}\n\n{against.table(commit, rows)}")
    worse = [row for row in rows if row.is_worse]
    if worse:
        sys.exit(f"\nWorse than {commit} by over a tenth: {len(worse)} of {len(rows)} rows.")


if __name__ == "__main__":
    main()
