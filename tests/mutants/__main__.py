"""Plants each fault in a run of pytest, and fails unless a test's assertion notices it.

Arguments choose the faults whose names contain them.
"""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tests.mutants.faults import FAULTS
from tests.mutants.plugin import CAUGHT

ROOT = Path(__file__).parents[2]
AT_ONCE = 3  # as many as `make test` runs


def run_tests(bytecode, *arguments):
    """All runs share one folder of `bytecode`, as compiling takes longer than most of them."""
    command = [sys.executable, "-m", "pytest", "-p", "tests.mutants.plugin", "--tb=native"]
    command += ["-p", "no:cacheprovider"]  # or `--last-failed` would remember these failures
    command += ["--assert=plain"]  # with $CI set, explaining a huge value can take minutes
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONPYCACHEPREFIX": bytecode}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return subprocess.run(
        [*command, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )


def catcher(bytecode, fault):
    """The test that notices a fault, or None."""
    result = run_tests(bytecode, "--plant", fault.name, *fault.tests)
    verdict = re.search(f"Interrupted: {CAUGHT} (.*) !", result.stdout)
    if verdict is None:
        sys.stdout.write(f"{result.stdout[-600:]}{result.stderr[-600:]}\nSURVIVED: {fault.name}\n")
        return None
    sys.stdout.write(f"{fault.name}: {CAUGHT} {verdict[1]}\n")  # in one piece, unlike `print`
    return verdict[1]


def main(bytecode, words):
    faults = [fault for name, fault in FAULTS.items() if all(word in name for word in words)]
    if not faults:
        return f"No fault's name contains {' and '.join(words)}."
    with ThreadPoolExecutor(AT_ONCE) as pool:
        verdicts = list(pool.map(partial(catcher, bytecode), faults))
    catchers = [test for test in verdicts if test is not None]
    if catchers:
        clean = run_tests(bytecode, *sorted(set(catchers)))
        if clean.returncode:
            return f"{clean.stdout[-2000:]}\nThose tests fail with no fault planted."
    print(f"{len(catchers)} of {len(faults)} planted faults were caught")
    return len(catchers) < len(faults)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(folder, sys.argv[1:]))
