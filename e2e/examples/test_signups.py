"""The steps of website.py's docstring, under a real gunicorn."""

import asyncio
import os
import re
import signal
import time
from contextlib import asynccontextmanager

import httpx
import pytest

import localsync
from e2e.examples.programs import EXAMPLES, output_of, started, until_it_says

FOLDER = EXAMPLES / "signups"
ANN, BOB, PASSWORD = "ann@example.com", "bob@example.com", "correct-horse"


class Site:
    def __init__(self, http, access_log):
        self.http, self.access_log = http, access_log

    async def send(self, method, path, token="", **form):
        headers = {"Cookie": f"token={token}"}
        response = await self.http.request(method, path, headers=headers, data=form)
        assert response.status_code < 500, f"{method} {path}"
        return response

    async def status(self, *request, **form):
        return (await self.send(*request, **form)).status_code

    async def sign_up(self, email):
        response = await self.send("POST", "/signup", email=email, password=PASSWORD)
        assert response.status_code == 201
        return response.cookies["token"]

    async def race_for(self, email, racers):
        """Sign up at once, each with its own password. Gives the passwords of the winners."""
        passwords = [f"password {number}" for number in range(racers)]
        statuses = await asyncio.gather(
            *(self.status("POST", "/signup", email=email, password=each) for each in passwords)
        )
        assert set(statuses) <= {201, 409}
        return [each for each, status in zip(passwords, statuses, strict=True) if status == 201]

    def workers_that_answered(self):
        return set(self.access_log.read_text().split())


@pytest.fixture
async def site(tmp_path):
    # A setting that an older gunicorn lacks is ignored in a file, and refused as an option.
    settings, access_log = tmp_path / "settings.py", tmp_path / "access.log"
    settings.write_text("control_socket_disable = True\n")
    command = ["-m", "gunicorn", "--preload", "--workers", 3, "--threads", 4, "website:app"]
    options = ["--bind", "127.0.0.1:0", "--config", settings, "--worker-tmp-dir", tmp_path]
    logging = ["--access-logfile", access_log, "--access-logformat", "%(p)s"]
    async with started(*command, *options, *logging, cwd=FOLDER) as gunicorn:
        [url] = re.findall(r"http://[\d.:]+", await until_it_says(gunicorn, "Listening at"))
        output = asyncio.create_task(gunicorn.stdout.read())
        # A new connection for each request, which any worker may take.
        limits = httpx.Limits(max_keepalive_connections=0)
        async with httpx.AsyncClient(base_url=url, limits=limits, timeout=None) as http:
            yield Site(http, access_log)
        os.killpg(gunicorn.pid, signal.SIGKILL)
        said = (await output).decode()
        assert "Traceback" not in said, said


@pytest.fixture
async def who():
    async with started(FOLDER / "who.py") as process:
        yield process


def command(*arguments):
    return output_of("-m", "localsync", *arguments)


@asynccontextmanager
async def traffic(site, token):
    """Reads and writes of one session keep coming. Gives a way to wait for their answers."""
    answers, news = [], asyncio.Condition()
    is_over = False

    async def keep_sending(*request, **form):
        while not is_over:
            asked_at = len(answers)
            status = await site.status(*request, token, **form)
            async with news:
                answers.append((asked_at, status))
                news.notify_all()

    async def next_statuses():
        """Those of requests that were sent after this call."""
        now = len(answers)
        async with news:
            await news.wait_for(lambda: sum(asked_at > now for asked_at, _ in answers) >= 20)
        return {status for asked_at, status in answers if asked_at > now}

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(keep_sending("GET", "/me"))
        tasks.create_task(keep_sending("POST", "/stay", seconds=3600))
        yield next_statuses
        is_over = True


async def test_one_of_racing_sign_ups_wins_and_a_session_expires_from_the_live_view(who, site):
    await until_it_says(who, "signed in: nobody\n")
    [password] = await site.race_for(ANN, racers=4)
    await until_it_says(who, f"signed in: {ANN}\n")
    assert await site.status("POST", "/signup", email=ANN.upper(), password=PASSWORD) == 409
    assert await site.status("POST", "/signin", email=ANN, password=PASSWORD) == 401
    token = (await site.send("POST", "/signin", email=ANN, password=password)).cookies["token"]
    async with localsync.connect("signups") as db:
        stored = [repr(await db.collection(name).export()) for name in ("users", "sessions")]
    assert [text.count(ANN) for text in stored] == [1, 2]  # the losers left no session
    assert password not in stored[0]
    assert token not in stored[1]
    assert await site.status("POST", "/signout", token) == 204
    assert await site.status("GET", "/me", token) == 401

    token = await site.sign_up(BOB)
    await until_it_says(who, f"signed in: {ANN}, {BOB}\n")
    until = (await site.send("POST", "/stay", token, seconds=1)).json()["until"]
    await until_it_says(who, f"signed in: {ANN}\n")  # with no request to prompt it
    assert time.time() >= until
    assert await site.status("GET", "/me", token) == 401
    assert await site.status("POST", "/stay", token, seconds=60) == 401

    who.send_signal(signal.SIGINT)
    assert (await who.communicate(), who.returncode) == ((b"", None), 0)


async def test_the_site_serves_through_a_delete_and_a_restore(who, site, tmp_path):
    token = await site.sign_up(ANN)
    await until_it_says(who, f"signed in: {ANN}\n")
    async with localsync.connect("signups") as db:
        await db.backup(tmp_path / "saved.sqlite3")

    async with traffic(site, token) as next_statuses:
        assert await next_statuses() == {200}
        while len(site.workers_that_answered()) < 2:
            assert await next_statuses() == {200}

        await command("delete", "signups", "--yes")
        assert await next_statuses() == {401}
        await until_it_says(who, "closed (delete); reconnecting")
        assert await until_it_says(who, "signed in:") == "signed in: nobody\n"
        # Her email is free again, and the new database has the rule too.
        assert len(await site.race_for(ANN, racers=2)) == 1
        await site.sign_up(BOB)
        await until_it_says(who, f"signed in: {ANN}, {BOB}\n")

        await command("restore", "signups", tmp_path / "saved.sqlite3", "--yes")
        assert await next_statuses() == {200}
        await until_it_says(who, "closed (restore); reconnecting")
        assert await until_it_says(who, "signed in:") == f"signed in: {ANN}\n"

    assert await site.status("POST", "/signin", email=ANN, password=PASSWORD) == 200
    assert await site.status("POST", "/signup", email=ANN, password=PASSWORD) == 409
