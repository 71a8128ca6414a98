"""Measures localsync beside its peers, or with --against beside an earlier build of itself.

`make bench`, `make bench ARGS="--rounds 3 inserts"`, `make bench ARGS="--against main"`.
"""

import argparse
import platform
import re
import sqlite3
import sys
from itertools import chain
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
# Each group has a table of its own in the manual, in this order, after that of all the rest.
GROUPS = {"blocking": BLOCKING, "screens": SCREENS, "replication": REPLICATION, "scale": SCALE}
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
    mode.add_argument("--publish", action="store_true", help="rewrite the table and chart in docs")
    mode.add_argument(
        "--against",
        metavar="COMMIT",
        help="compare the working tree with this commit; exit 1 if a row is worse by over a tenth",
    )
    options = parser.parse_args()
    names = expanded(options.workloads)
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()!r}")
    if options.publish and options.workloads:
        parser.error("--publish needs every workload")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")

    if options.against is None:
        beside_peers(names or list(WORKLOADS), options.rounds, options.publish)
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


def beside_peers(names, rounds, publish):
    local, grouped = {}, {group: {} for group in GROUPS}
    for name in names:
        print(f"measuring {name}", file=sys.stderr)
        workload = WORKLOADS[name]
        comparisons = next((grouped[each] for each in GROUPS if workload in GROUPS[each]), local)
        for _ in range(rounds or WITH_A_SERVER.get(workload, ROUNDS_BESIDE_PEERS)):
            for figure in workload():
                comparisons.setdefault((figure.workload, figure.peer), []).append(figure)
    parts = [each.values() for each in (local, *grouped.values())]
    print(f"{VERSIONS}\n\n{report.table(chain(*parts))}")
    if publish:
        page = DOCS / "performance.md"
        tables = map(report.table, parts)
        old_table = r"(?m)^\| Workload \| localsync \|.*(\n\|.*)*"
        page.write_text(re.sub(old_table, lambda _: next(tables), page.read_text()))
        (DOCS / "performance.svg").write_text(report.chart(local.values()))


def against_commit(commit, names, rounds):
    rows = against.compare(commit, {name: OWN_SIDES[WORKLOADS[name]] for name in names}, rounds)
    print(f"{VERSIONS}\n\n{against.table(commit, rows)}")
    worse = [row for row in rows if row.is_worse]
    if worse:
        sys.exit(f"\nWorse than {commit} by over a tenth: {len(worse)} of {len(rows)} rows.")


if __name__ == "__main__":
    main()
