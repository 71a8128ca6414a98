"""Help, mistakes, and what reaches the terminal."""

import asyncio
import re
from pathlib import Path

import click

import localsync
from e2e.cli.support import finish
from localsync._cli.commands import commands

NAMES = [
    "backup",
    "check",
    "clear",
    "delete",
    "export",
    "import",
    "info",
    "list",
    "restore",
    "watch",
]


async def test_help_lists_every_command(cli):
    assert re.findall(r"^  ([a-z]+)  ", (await cli.ok("--help")).out, re.MULTILINE) == NAMES


def test_every_command_has_examples_and_the_manual_has_every_option():
    manual = (Path(__file__).parents[2] / "docs" / "cli.md").read_text(encoding="utf-8")
    for name, command in commands.commands.items():
        text = command.get_help(click.Context(command))
        assert re.search(rf"Examples:\n +localsync {name}\b", text)
        assert "--dir" in text
        assert f"## `{name}`" in manual
        assert all(option in manual for option in re.findall(r"--(?!help)[a-z]+", text))


async def test_bad_usage_is_one_line_and_status_two(cli, folder):
    cases = {
        ("frobnicate",): "frobnicate",
        ("info", "data/app"): "give the folder as --dir",
        ("import", "app", "_mine", "-"): "reserved",
        ("delete", "app", "--yes", "--timeout", "nan"): "--timeout",
        ("delete", "app", "--yes", "--dir", ""): "--dir",
    }
    outcomes = await asyncio.gather(*(cli(*args) for args in cases))
    for outcome, cause in zip(outcomes, cases.values(), strict=True):
        outcome.failed(2, cause)
    assert not folder.exists()


async def test_only_import_creates_a_database(cli, folder):
    *refusals, deleted, listed = await asyncio.gather(
        *(cli(command, "app") for command in ("info", "check", "watch")),
        cli("export", "app", "todos"),
        cli("clear", "app", "todos", "--yes"),
        cli.ok("delete", "app", "--yes"),
        cli.ok("list", "--json"),
    )
    for outcome in refusals:
        outcome.failed(1, "there is no database 'app'")
    assert "There is no database 'app'" in deleted.out
    assert listed.lines == [[]]
    assert not folder.exists()


async def test_only_import_creates_a_store(cli, db):
    await db.collection("todos")
    for outcome in await asyncio.gather(
        cli("export", "app", "todo"), cli("clear", "app", "todo", "--yes")
    ):
        outcome.failed(1, "no store 'todo'", "it has 'todos'")
    assert (await db.info()).stores == {"todos": 0}


async def test_output_that_cannot_be_written_is_one_line(cli, db, tmp_path):
    await db.collection("todos").put({"id": 1})
    (tmp_path / "out").touch()
    with open(tmp_path / "out", "rb") as read_only:
        process = await cli.start("export", "app", "todos", stdout=read_only)
    (await finish(process)).failed(1, "stdout")


async def test_control_characters_never_reach_the_terminal(cli):
    nasty = "a\x1b]0;x\x07\x9b2J\x7f\u202e\r\nb"
    async with localsync.connect(nasty) as db:
        await db.collection(nasty, key=nasty).put({nasty: nasty})
    outcomes = await asyncio.gather(
        cli.ok("export", nasty, nasty),
        cli.ok("list"),
        cli.ok("info", nasty),
        cli("import", nasty, nasty, nasty),
    )
    assert outcomes[0].lines == [{nasty: nasty}]
    for outcome in outcomes:
        assert "]0;x" in (text := outcome.out + outcome.err)
        assert text.replace("\n", "").isprintable() and "\nb" not in text
