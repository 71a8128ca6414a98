"""The steps of till.py's docstring, with real processes and a real PostgreSQL."""

import asyncio
import os
import secrets
import signal
import socket
from contextlib import AsyncExitStack, asynccontextmanager

import psycopg
import pytest

from e2e.examples.programs import EXAMPLES, output_of, started, until_it_says

FOLDER = EXAMPLES / "tills"


class Shop:
    """Only the backend's processes are told of the database."""

    def __init__(self, database_url, port):
        self.tokens = {name: secrets.token_hex(32) for name in ("front", "back", "elsewhere")}
        self.port = port
        self.backend_environment = os.environ | {
            "DATABASE_URL": database_url,
            "TILL_TOKENS": "7:{front} 7:{back} 8:{elsewhere}".format(**self.tokens),
        }

    @asynccontextmanager
    async def backend(self):
        command = ["-m", "uvicorn", "backend:app", "--timeout-graceful-shutdown", 1]
        options = ["--port", self.port, "--no-access-log"]
        async with started(*command, *options, cwd=FOLDER, env=self.backend_environment) as process:
            await until_it_says(process, "Uvicorn running")
            yield process

    def till(self, name, token=None):
        environment = os.environ | {"TILL_TOKEN": token or self.tokens[name]}
        url = f"http://127.0.0.1:{self.port}/sync"
        return started(
            FOLDER / "till.py", name, url, env=environment, stdin=asyncio.subprocess.PIPE
        )


@pytest.fixture
async def shop(postgres_url):
    with socket.create_server(("127.0.0.1", 0)) as free:
        shop = Shop(postgres_url, free.getsockname()[1])
    await output_of(FOLDER / "backend.py", env=shop.backend_environment)
    return shop


async def test_the_last_cake_is_sold_twice_offline_and_one_sale_is_refunded(shop, direct_url):
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        backend = await enter(shop.backend())
        tills = front, back = [await enter(shop.till(name)) for name in ("front", "back")]
        for till in tills:
            await until_it_says(till, "[online, 0 unsent] 1 cake, 20 tea\n")

        front.stdin.write(b"tea\n")
        await until_it_says(front, "sold tea")
        for till in tills:
            await until_it_says(till, "[online, 0 unsent] 1 cake, 19 tea\n")

        backend.send_signal(signal.SIGINT)
        await backend.communicate()
        for till in tills:
            till.stdin.write(b"cake\n")
            await until_it_says(till, "[offline, 1 unsent] 0 cake, 19 tea")
        back.stdin.write(b"cake\n")
        await until_it_says(back, "no cake in stock")

        await enter(shop.backend())
        said = ""
        for till in tills:
            said += await until_it_says(till, "[online, 0 unsent] 0 cake, 19 tea\n")
        for till in tills:
            said += (await till.communicate(b""))[0].decode()
            assert till.returncode == 0, said

    [refund] = [line for line in said.splitlines() if line.startswith("REFUND")]
    assert refund.startswith("REFUND cake: ")
    assert "in_stock" in refund
    with psycopg.connect(direct_url) as sql:
        sold = "SELECT name, stock FROM sales JOIN products ON products.id = product ORDER BY name"
        assert sql.execute(sold).fetchall() == [("cake", 0), ("tea", 19)]


async def test_a_token_shows_only_its_shop_and_a_wrong_one_nothing(shop):
    wrong = secrets.token_hex(32)
    async with shop.backend(), shop.till("elsewhere") as other, shop.till("front", wrong) as till:
        await until_it_says(other, "[online, 0 unsent] 5 soup\n")
        said = await until_it_says(till, "[blocked, 0 unsent]")
        assert "401" in said
        assert "cake" not in said
        assert wrong not in said
