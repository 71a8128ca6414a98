"""Running the examples as their readers do."""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs" / "examples"


@asynccontextmanager
async def started(*arguments, **options):
    """A Python process, which is ended on the way out with any children of its own."""
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        *map(str, arguments),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
        **options,
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        await process.communicate()


async def output_of(*arguments, **options):
    async with started(*arguments, **options) as process:
        text = (await process.communicate())[0].decode()
    assert process.returncode == 0, text
    return text


async def read_until(process, wanted):
    """The lines up to the first for which `wanted(lines so far)` holds."""
    lines = []
    while not wanted(lines):
        line = await process.stdout.readline()
        assert line, "".join(lines)
        lines.append(line.decode())
    return lines


async def until_it_says(process, text):
    return "".join(await read_until(process, lambda lines: lines and text in lines[-1]))
