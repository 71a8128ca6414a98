"""A download queue. Run any number of workers; each job goes to exactly one at a time.

python docs/examples/downloads.py add URL...
python docs/examples/downloads.py work FOLDER [LEASE_SECONDS]
python docs/examples/downloads.py top

A worker renews its job's lease while it downloads. If it dies, the lease runs out and another
worker takes the job over.
"""

import asyncio
import os
import sys
import time
import urllib.request
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import localsync
from localsync import Collection, Database, F

Job = dict[str, Any]
Command = Callable[..., Awaitable[None]]


async def add(db: Database, jobs: Collection[Job], *urls: str) -> None:
    def add_new() -> None:
        for url in urls:
            if url not in jobs:
                now = time.time()
                jobs.insert({"url": url, "state": "waiting", "tries": 0, "due": 0, "changed": now})

    await db.transaction(add_new)


async def work(db: Database, jobs: Collection[Job], folder: str, seconds: str = "10") -> None:
    lease = float(seconds)
    unfinished = jobs.where(F.due != None).order_by(F.due)  # due: when it may next be claimed

    def claim(job: Job) -> None:
        now = time.time()
        job.update(state="running", worker=os.getpid(), due=now + lease, changed=now)
        job["tries"] += 1

    async def report(job: Job, **fields: object) -> None:
        """Change a job, unless it was taken over while this worker was held up."""
        still_ours = jobs.where((F.url == job["url"]) & (F.tries == job["tries"]))
        await still_ours.update({**fields, "changed": time.time()})

    while True:
        if not (claimed := await unfinished.where(F.due <= time.time()).limit(1).update(claim)):
            [soonest] = await unfinished.limit(1).wait()
            with suppress(TimeoutError):  # until that lease runs out, or a job is due before it
                async with asyncio.timeout(soonest["due"] - time.time()):
                    await unfinished.where(F.due < soonest["due"]).limit(1).wait()
            continue
        [job] = claimed
        download = asyncio.create_task(asyncio.to_thread(save, job["url"], Path(folder)))
        while not (await asyncio.wait([download], timeout=lease / 3))[0]:
            await report(job, due=time.time() + lease)
        error = download.exception()
        await report(job, state=f"failed: {error}" if error else "done", due=None)


def save(url: str, folder: Path) -> None:
    with urllib.request.urlopen(url, timeout=60) as response:
        (folder / sha256(url.encode()).hexdigest()[:16]).write_bytes(response.read())


async def top(db: Database, jobs: Collection[Job]) -> None:
    async with jobs.order_by(F.changed.desc()).limit(20).live() as live:
        async for rows in live:
            lines = [f"{job['state']!r:12} try {job['tries']}  {job['url']!r}" for job in rows]
            print("\033[H\033[J" if sys.stdout.isatty() else "", *lines, sep="\n", flush=True)


async def main(command: Command, *arguments: str) -> None:
    async with localsync.connect("downloads") as db:
        jobs = await db.collection("jobs", key="url", indexes=[F.due, F.changed])
        await command(db, jobs, *arguments)


if __name__ == "__main__":
    commands: dict[str, Command] = {"add": add, "work": work, "top": top}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    with suppress(KeyboardInterrupt):
        asyncio.run(main(commands[sys.argv[1]], *sys.argv[2:]))
