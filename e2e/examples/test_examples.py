import asyncio
import json
import re
import signal
import socket
from collections import Counter
from contextlib import AsyncExitStack

import httpx

import localsync
from e2e.examples.programs import EXAMPLES, output_of, read_until, started
from localsync import F

WITH_NO_EXTRA = """
import runpy, sys

sys.modules.update(psycopg=None, httpx=None, starlette=None)  # importing one now fails
runpy.run_path(sys.argv[1], run_name="__main__")
"""


async def test_the_demo_shares_votes_survives_a_delete_and_converges_with_no_extra():
    output = await output_of("-c", WITH_NO_EXTRA, EXAMPLES / "demo.py")
    text, _, second_scene = output.partition("\n\nScene 2")
    seen = set(re.findall(r"(\w) \| sees (\w) vote", text))
    assert {watcher for watcher, _ in seen} == {"A", "B", "C"}
    assert re.search(r"top 3 \| \w+ \d+, \w+ \d+", text)
    assert text.count("was closed (delete), and can still read its 5 rows") == 3
    assert text.splitlines()[-1].endswith("total: 18 votes, checked against 3 x 6 cast")
    assert second_scene.splitlines()[2:] == [
        "laptop | loads 1 mild curry",
        " phone | loads 1 mild curry",
        "server | goes out of reach, and both machines go on writing",
        "laptop | shows 3 mild curry, 2 mild tacos (2 unsent)",
        " phone | shows 2 hot curry (2 unsent)",
        "server | is back, and still has 1 mild curry",
        "laptop | shows 4 hot curry, 2 mild tacos (0 unsent)",
        " phone | shows 4 hot curry, 2 mild tacos (0 unsent)",
        "  main | converged: both machines have the server's rows",
    ]


async def test_the_editor_upgrades_and_rolls_a_refused_edit_back():
    assert (await output_of(EXAMPLES / "editor.py")).splitlines() == [
        "the version 1 connection was closed for: upgrade",
        "upgraded: Note(id=1, title='Plan', tags=['work', 'draft'])",
        "showing 'Plan B', pending: True",
        "accepted: 'Plan B'",
        "showing '', pending: True",
        "refused with 422, back to 'Plan B'",
        "stored: [Note(id=1, title='Plan B', tags=['work', 'draft'])]",
    ]


async def test_each_download_is_claimed_once_and_a_killed_workers_is_taken_over(tmp_path):
    requests, hanging = Counter(), asyncio.Event()

    async def serve(reader, writer):
        path = (await reader.readuntil(b"\r\n\r\n")).split()[1]
        requests[path.decode()] += 1
        if path == b"/slow" and not hanging.is_set():
            hanging.set()
            await reader.read()
        else:
            writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + path)
        writer.close()

    program, saved = EXAMPLES / "downloads.py", tmp_path / "saved"
    saved.mkdir()
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        server = await enter(await asyncio.start_server(serve, "127.0.0.1", 0))
        base = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        paths = [f"/{number}" for number in range(30)]
        jobs = (await enter(localsync.connect("downloads"))).collection("jobs", key="url")

        doomed = await enter(started(program, "work", saved, 1))
        await output_of(program, "add", f"{base}/slow")
        await hanging.wait()
        doomed.kill()
        for _ in range(3):
            await enter(started(program, "work", saved, 600))
        view = await enter(started(program, "top"))
        await output_of(program, "add", *(base + path for path in paths))
        await jobs.where(F.state == "done").agg(n=localsync.count()).where(F.n == 31).wait()

        assert requests == Counter(paths) + Counter({"/slow": 2})
        assert {url: job["tries"] for url, job in jobs.items()} == {
            base + path: times for path, times in requests.items()
        }
        assert sorted(file.read_text() for file in saved.iterdir()) == sorted(requests)
        newest = sorted(jobs.values(), key=lambda job: job["changed"])[::-1][:20]
        screen = [["'done'", "try", str(job["tries"]), repr(job["url"])] for job in newest]
        await read_until(view, lambda lines: [line.split() for line in lines[-20:]] == screen)


async def test_flags_reach_every_worker_and_client_through_a_delete_and_a_clean_stop():
    async def until(stream, flags):
        async for line in stream:
            if line and json.loads(line.removeprefix("data: "))["flags"] == flags:
                return
        raise AssertionError(f"the stream ended before {flags}")

    async with AsyncExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        command = ["-m", "uvicorn", "--app-dir", EXAMPLES, "flags:app", "--workers", 3]
        options = ["--no-access-log", "--fd", listener.fileno()]
        server = await stack.enter_async_context(
            started(*command, *options, pass_fds=[listener.fileno()])
        )
        await read_until(server, lambda lines: "".join(lines).count("startup complete") == 3)

        # A client keeps its connection, and so its worker. Make clients until each worker has one.
        clients, url = {}, f"http://127.0.0.1:{listener.getsockname()[1]}"

        async def connect():
            client = httpx.AsyncClient(base_url=url, trust_env=False, timeout=None, verify=False)
            await stack.enter_async_context(client)
            clients.setdefault((await client.get("/flags")).json()["worker"], client)

        while len(clients) < 3:
            await asyncio.gather(*(connect() for _ in range(6)))
        for number, writer in enumerate(list(clients.values()) * 5):
            await writer.put("/flags/beta", params={"on": number % 2 == 0})
            for reader in clients.values():
                assert (await reader.get("/flags")).json()["flags"] == {"beta": number % 2 == 0}

        responses = [
            await stack.enter_async_context(c.stream("GET", "/events")) for c in clients.values()
        ]
        streams = [response.aiter_lines() for response in responses]
        await writer.put("/flags/dark", params={"on": True})
        for stream in streams:
            await until(stream, {"beta": True, "dark": True})

        await output_of("-m", "localsync", "delete", "flags", "--yes")
        await writer.put("/flags/fresh", params={"on": False})
        for stream in streams:
            await until(stream, {"fresh": False})

        server.send_signal(signal.SIGTERM)
        log = (await server.communicate())[0].decode()
        assert server.returncode == 0
        assert log.count("shutdown complete") == 3
        assert "Traceback" not in log
        for stream in streams:
            assert not any([line async for line in stream])
