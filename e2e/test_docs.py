"""The README and the manual run, and cover the whole API."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import localsync
from tests.test_api import public_members

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
BLOCKS = {
    f"{page.name}-{number}": block
    for page, text in sorted(PAGES.items())
    for number, block in enumerate(re.findall(r"(?ms)^```python\n(.*?)^```", text), 1)
}

# As in `python -m asyncio`, a block may await at its top level.
RUN = """
import ast, asyncio, sys

code = compile(sys.stdin.read(), "<block>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if coroutine := eval(code, globals()):
    asyncio.run(coroutine)
"""


@pytest.mark.parametrize("name", BLOCKS)
def test_each_python_block_runs(name, tmp_path):
    command = [sys.executable, "-W", "error", "-c", RUN]
    result = subprocess.run(command, input=BLOCKS[name].encode(), capture_output=True, cwd=tmp_path)
    assert (result.returncode, result.stderr.decode()) == (0, "")


def test_the_api_page_has_every_public_name():
    page = PAGES[ROOT / "docs/api.md"]
    names = [f"localsync.{name}" for name in localsync.__all__]
    names += [name.rpartition(".")[2] for name in public_members() if not name.startswith("batch")]
    assert [name for name in names if not re.search(rf"\b{name}\b", page)] == []


def test_the_readme_lists_every_page_and_every_link_leads_somewhere():
    for page, text in PAGES.items():
        assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[ROOT / "README.md"]
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(target, "").lower().replace("`", ""))
            assert anchor in ["", *(heading.replace(" ", "-") for heading in headings)], page.name
