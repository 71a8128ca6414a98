"""Check the types of all that the manual shows, with `mypy --strict` and with pyright.

That is each Python block of the README and of docs/, the programs of docs/examples, and
tests/typing_check.py. `make lint` runs it, as `python -m tests.typecheck`.
"""

import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = [*sorted(ROOT.glob("docs/examples/**/*.py")), ROOT / "tests/typing_check.py"]
BLOCK = re.compile(r"(?ms)^```python\n(.*?)^```")


def write_blocks(page, folder):
    """Make a module of each block, in which a line has the number that it has in the page.

    A block may await at its top level, so its opening fence becomes an `async def`.
    """
    text = page.read_text("utf-8")
    modules = []
    for number, block in enumerate(BLOCK.finditer(text), 1):
        padding = "\n" * text.count("\n", 0, block.start())
        body = textwrap.indent(block[1], "    ")
        module = folder / f"{page.stem.replace('-', '_')}_md_{number}.py"
        module.write_text(f"{padding}async def block() -> None:\n{body}", "utf-8")
        modules.append(module)
    return modules


def passes(*command):
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1",  # or it asks the network for a newer release
    }
    result = subprocess.run([sys.executable, "-m", *command], cwd=ROOT, env=environment)
    return result.returncode == 0


def main():
    with tempfile.TemporaryDirectory() as folder:
        blocks = [module for page in PAGES for module in write_blocks(page, Path(folder))]
        if not blocks:
            sys.exit("found no Python block in the manual")
        files = [*blocks, *PROGRAMS]
        mypy_passes = passes("mypy", "--strict", *files)
        pyright_passes = passes("pyright", "--warnings", "--pythonpath", sys.executable, *files)
    if not (mypy_passes and pyright_passes):
        sys.exit(1)


if __name__ == "__main__":
    main()
