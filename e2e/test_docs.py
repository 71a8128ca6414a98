"""The README and the manual run, and cover the whole API."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import localsync
from tests import shop
from tests.test_api import public_members

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
BLOCKS = {
    f"{page.name}-{number}": block
    for page, text in sorted(PAGES.items())
    for number, block in enumerate(re.findall(r"(?ms)^```python\n(.*?)^```", text), 1)
    if not shop.needs_a_server(block)
}
RUNNABLE = re.compile(r"(?ms)^```(python|sql)\n(.*?)^```")
PAGES_WITH_A_SERVER = [
    page
    for page, text in sorted(PAGES.items())
    if any(shop.needs_a_server(block) for _, block in RUNNABLE.findall(text))
]

# As in `python -m asyncio`, a block may await at its top level.
RUN = """
import ast, asyncio, sys

code = compile(sys.stdin.read(), "<block>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if coroutine := eval(code, globals()):
    asyncio.run(coroutine)
"""
# Logged if a call happens to be made while a block has its server offline.
OUTAGE = "replication is offline: ConnectionError: the MemoryRemote is offline\n"


def run_python(block, folder):
    command = [sys.executable, "-W", "error", "-c", RUN]
    result = subprocess.run(command, input=block.encode(), capture_output=True, cwd=folder)
    complaints = result.stderr.decode()
    if "server.offline = True" in block:
        complaints = complaints.replace(OUTAGE, "")
    assert (result.returncode, complaints) == (0, ""), block


@pytest.mark.parametrize("name", BLOCKS)
def test_each_python_block_runs(name, tmp_path):
    run_python(BLOCKS[name], tmp_path)


@pytest.mark.parametrize("page", PAGES_WITH_A_SERVER, ids=lambda page: page.name)
def test_a_page_that_uses_postgres_runs_from_top_to_bottom(
    page, own_cluster, tmp_path, monkeypatch
):
    """Its SQL blocks and those that use `Postgres` share one server, so grants can follow an
    install. Each Python block is a new machine. A page that begins with no SQL gets a shop."""
    blocks = [
        (language, block)
        for language, block in RUNNABLE.findall(PAGES[page])
        if language == "sql" or shop.needs_a_server(block)
    ]
    own_cluster.create_database("shop")
    if blocks[0][0] != "sql":
        own_cluster.execute(shop.TABLES, database="shop")
    for number, (language, block) in enumerate(blocks):
        if language == "sql":
            own_cluster.execute(block, database="shop")
            continue
        shop.lead_examples_to(own_cluster, block, monkeypatch)
        monkeypatch.setenv("LOCALSYNC_DIR", str(tmp_path / f"machine-{number}"))
        run_python(block, tmp_path)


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
