"""Measures localsync beside its peers: `make bench`, or `make bench ARGS="--rounds 3 inserts"`."""

import argparse
import platform
import re
import sqlite3
import sys
from pathlib import Path

from e2e.benchmarks import live_queries, on_demand, one_process, processes, report

DOCS = Path(__file__).parents[2] / "docs"
WORKLOADS = {
    workload.__name__: workload
    for workload in (
        *(one_process.inserts, one_process.normal, one_process.reads, one_process.bulk),
        *(processes.increments, processes.fairness, processes.delivery, processes.stalls),
        *(live_queries.queries, live_queries.dispatch, on_demand.on_demand),
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--publish", action="store_true", help="rewrite the table and chart in docs"
    )
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()!r}")
    if options.publish and options.workloads:
        parser.error("--publish needs every workload")
    comparisons = {}
    for name in options.workloads or WORKLOADS:
        print(f"measuring {name}", file=sys.stderr)
        for _ in range(options.rounds):
            for figure in WORKLOADS[name]():
                comparisons.setdefault((figure.workload, figure.peer), []).append(figure)
    table = report.table(comparisons.values())
    print(f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}\n\n{table}")
    if options.publish:
        page = DOCS / "performance.md"
        page.write_text(re.sub(r"(?m)^\| Workload .*(\n\|.*)*", table, page.read_text(), count=1))
        (DOCS / "performance.svg").write_text(report.chart(comparisons.values()))


if __name__ == "__main__":
    main()
