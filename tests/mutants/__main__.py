"""Plants each fault in a copy of the source, and fails unless a test's assertion notices it.

Arguments choose the faults whose names contain them.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.mutants.faults import FAULTS
from tests.mutants.verdict import CAUGHT

ROOT = Path(__file__).parents[2]


def run_tests(copy, arguments):
    command = [sys.executable, "-B", "-m", "pytest", "-p", "tests.mutants.verdict", "--tb=native"]
    environment = os.environ | {"PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(
        [*command, *arguments], cwd=copy, env=environment, capture_output=True, text=True
    )


def is_caught(copy, fault):
    path = copy / "localsync" / fault.file
    source = path.read_text()
    if source.count(fault.old) != 1:
        print(f"NO LONGER APPLIES: {fault.name}")
        return False
    path.write_text(source.replace(fault.old, fault.new))
    result = run_tests(copy, fault.tests.split())
    path.write_text(source)
    if not (verdict := re.search(f"Interrupted: ({CAUGHT} .*) !", result.stdout)):
        print(f"{result.stdout[-600:]}\nSURVIVED: {fault.name}")
        return False
    print(f"{fault.name}: {verdict[1]}")
    return True


def main(words):
    faults = [fault for fault in FAULTS if all(word in fault.name for word in words)]
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        for folder in ("localsync", "tests", "e2e"):
            shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("*.pyc"))
        for file in ("conftest.py", "pyproject.toml"):
            shutil.copy(ROOT / file, copy)
        paths = {word for fault in faults for word in fault.tests.split() if "/" in word}
        if (clean := run_tests(copy, sorted(paths))).returncode:
            return f"{clean.stdout[-2000:]}\nThe tests fail with no fault planted."
        caught = sum(is_caught(copy, fault) for fault in faults)
    print(f"{caught} of {len(faults)} planted faults were caught")
    return caught < len(faults)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(main(sys.argv[1:]))
