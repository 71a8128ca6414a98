"""Help, mistakes, and what reaches the terminal."""

import ast
import asyncio
import gc
import re
from pathlib import Path

import click

import localsync
from e2e.cli.support import finish, in_one_process
from localsync._cli.commands import commands
from localsync._cli.failures import _TERMS

NAMES = [
    "backup",
    "check",
    "clear",
    "delete",
    "export",
    "import",
    "info",
    "list",
    "postgres",
    "replicate",
    "restore",
    "status",
    "watch",
]


async def test_help_lists_every_command(cli):
    assert re.findall(r"^  ([a-z]+)  ", (await cli.ok("--help")).out, re.MULTILINE) == NAMES


def test_every_command_has_examples_and_the_manual_has_every_option():
    manual = (Path(__file__).parents[2] / "docs" / "cli.md").read_text(encoding="utf-8")
    nested = commands.commands["postgres"].commands
    every = commands.commands | {f"postgres {name}": each for name, each in nested.items()}
    for name, command in every.items():
        text = command.get_help(click.Context(command))
        assert re.search(rf"Examples:\n +localsync {name}\b", text)
        assert "--dir" in text or name.startswith("postgres")
        assert f"## `{name}`" in manual
        assert all(option in manual for option in re.findall(r"--(?!help)[a-z-]+", text))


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


async def test_looking_and_removing_create_no_database(cli, folder):
    *refusals, deleted, listed = await asyncio.gather(
        *(cli(command, "app") for command in ("info", "check", "watch", "status")),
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


async def test_export_and_clear_create_no_store(cli, db):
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


def test_no_usage_error_quotes_a_secret_or_makes_anything(folder, monkeypatch, closed_port):
    url = f"postgresql://ann:hunter2@127.0.0.1:{closed_port}/shop"
    http, host = (
        f"http://127.0.0.1:{closed_port}/?key=hunter2",
        f"host=127.0.0.1 port={closed_port}",
    )
    header, settings = "Authorization: Bearer hunter2", "dbname=b password=hunter2"
    # Each has a second mistake, found later, so that no server is tried if the first is missed.
    replicate = ("replicate", "app", http, "--timeout", "5")
    install = ("postgres", "install", url, "items", "--allow", "read")
    cases = {
        ("postgres", url): "No such command",
        ("postgres", "reset", host, "password=hunter2"): "extra argument",
        ("postgres", "install", host, "password=hunter2", "items"): "looks like",
        ("postgres", "install", http, "items"): "PostgreSQL itself",
        ("postgres", "install", url.replace("hunter2", "a@hunter2"), "items"): "%40",
        ("postgres", "install", url, "items", "--allow", "read"): "not 'read'",
        ("postgres", "install", url, "items", "--scope", ""): "must not be empty",
        ("postgres", "uninstall", url): "--yes",
        ("replicate", url, "app", "items"): "is a path",
        ("replicate", "app", url.replace("postgresql", "mysql"), "items"): "must start with",
        ("replicate", "app", "-", "items"): "$LOCALSYNC_REMOTE",
        ("replicate", "app", url, "items", "--header", header): "--header is for",
        ("replicate", "app", http, "items", "--scope", "shop=7"): "--scope is for",
        ("replicate", "app", http, "items", header): "looks like",
        ("replicate", "app", http, "items", "--header", *header.split()): "quotes",
        (*replicate, "items", "--header", "Authorization:Token", "hunter2"): "quotes",
        (*replicate, "--header=Cookie:a=1;", "_hunter2", "items"): "quotes",
        (*replicate, "items", "--header", "Authorization: Key", "hunter2"): "quotes",
        (*install, "--schema", settings): "looks like",
        (*install, "--scope", settings): "looks like",
        (*install, "--columns", settings): "looks like",
        ("replicate", "app", http, "items", "--header", header + "\n!"): "ASCII",
        ("replicate", "app", url, "items", "--key", "item=sku"): "stores named",
        ("replicate", "app", url, "items", "--merge", "items.n=sum"): "=last",
        ("replicate", "app", url, "items", "--timeout", "5"): "needs --once",
    }
    monkeypatch.delenv("LOCALSYNC_REMOTE", raising=False)
    for outcome, cause in zip(in_one_process(cases), cases.values(), strict=True):
        outcome.failed(2, cause)
        assert "hunter2" not in outcome.out + outcome.err
    assert not folder.exists()


def test_nor_does_any_other_message_quote_one():
    settings = "dbname=b password=hunter2"
    commands = [("status", settings), ("delete", settings, "--yes"), ("restore", "app", settings)]
    for outcome in in_one_process(commands):
        said = outcome.out + outcome.err
        assert "***" in said and "hunter2" not in said


def test_each_phrase_that_the_commands_reword_is_still_the_librarys():
    gc.collect()  # on Python 3.11, a finalizer that logs a traceback can break `ast.parse`
    package = Path(localsync.__file__).parent
    texts = []
    for path in set(package.rglob("*.py")) - set((package / "_cli").rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        constants = [node for node in nodes if isinstance(node, ast.Constant)]
        texts += [str(node.value) for node in constants if node not in docstrings]
    assert [phrase for phrase in _TERMS if not any(phrase in text for text in texts)] == []


def test_without_the_extras_help_works_and_a_command_names_the_one_it_needs(folder, closed_port):
    helped, postgres, http = in_one_process(
        [
            ("postgres", "install", "--help"),
            ("postgres", "install", f"postgresql://127.0.0.1:{closed_port}/shop", "items"),
            ("replicate", "app", f"http://127.0.0.1:{closed_port}", "items"),
        ],
        without=["psycopg", "httpx", "starlette"],
    )
    assert (helped.status, "--writable" in helped.out) == (0, True)
    postgres.failed(1, "extra `postgres`")
    http.failed(1, "extra `http`")
    assert not folder.exists()
