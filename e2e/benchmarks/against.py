"""Compares localsync's own figures in the working tree with those of an earlier commit."""

import compileall
import io
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from e2e.benchmarks.measure import scratch, take_turns
from e2e.benchmarks.report import amount
from e2e.benchmarks.turns import sides

ROOT = Path(__file__).parents[2]
WORST_ALLOWED = 1.1


@dataclass
class Row:
    """One row's figures under the two builds, a pair for each round."""

    workload: str
    unit: str
    old: list[float] = field(default_factory=list)
    new: list[float] = field(default_factory=list)

    @property
    def costs(self):
        """The new build's cost in each round, as a multiple of the old one's. Above 1 is worse."""
        pairs = zip(self.old, self.new, strict=True)
        if self.unit == "/s":
            return [old / new for old, new in pairs]
        return [new / old for old, new in pairs]

    @property
    def is_worse(self):
        return median(self.costs) > WORST_ALLOWED


def compare(commit, workloads, rounds):
    """The rows of `workloads`, a mapping from a name to the functions that measure our side."""
    rows = {}
    with scratch() as folder:
        old, new = folder / "old", folder / "new"
        export(commit, old)
        # A copy, so that the two are alike in all but their code, and edits meanwhile do no harm.
        without_bytecode = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "localsync", new / "localsync", ignore=without_bytecode)
        compileall.compile_dir(folder, quiet=1)

        for name, measurements in workloads.items():
            print(f"measuring {name}", file=sys.stderr)
            for measure in measurements:
                for number in range(rounds):
                    # Old, new, new, old: whatever going first is worth, each build gets as much.
                    order = (old, new) if number % 2 == 0 else (new, old)
                    figures = side_by_side(measure, *order)
                    for was, now in zip(figures[old], figures[new], strict=True):
                        row = rows.setdefault(now.workload, Row(now.workload, now.unit))
                        row.old.append(was.ours)
                        row.new.append(now.ours)
    return list(rows.values())


class NoSuchBuild(Exception):
    """Git has no such commit, or the commit has no localsync."""


def export(commit, folder):
    command = ["git", "archive", "--format=zip", "--end-of-options", commit, "localsync"]
    git = subprocess.run(command, cwd=ROOT, capture_output=True)
    if git.returncode != 0:
        raise NoSuchBuild(f"git has no localsync/ at {commit!r}: {git.stderr.decode().strip()}")
    with zipfile.ZipFile(io.BytesIO(git.stdout)) as archive:
        archive.extractall(folder)


def side_by_side(measure, first_build, second_build):
    """One round of `measure(folder)`: the figures that it yields, by build."""
    builds = first_build, second_build
    figures = take_turns([lambda folder: list(measure(folder))] * 2, sides(*builds))
    return dict(zip(builds, figures, strict=True))


def table(commit, rows):
    lines = [f"| Workload | {commit} | Now | Cost (range) | |", "| --- " * 5 + "|"]
    for row in rows:
        cost = f"{median(row.costs):.2f}x ({min(row.costs):.2f} to {max(row.costs):.2f})"
        verdict = "**worse**" if row.is_worse else ""
        cells = row.workload, amount(row.old, row.unit), amount(row.new, row.unit), cost, verdict
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
