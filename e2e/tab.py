"""The program of one tab. It runs each piece of Python that it is sent, as a task of its own."""

import ast
import asyncio
import inspect
import os
import pickle
import sys
import traceback

import localsync


async def evaluate(source, names):
    """Run statements, which may await, and give the value of a last expression."""
    tree = ast.parse(source)
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.Constant(None)
    for part, mode in ((tree, "exec"), (ast.Expression(last), "eval")):
        part = ast.fix_missing_locations(part)
        code = compile(part, "<tab>", mode, flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        value = eval(code, names)
        if code.co_flags & inspect.CO_COROUTINE:
            value = await value
    return value


async def main():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def send(*message):
        print(pickle.dumps(message).hex(), file=replies, flush=True)

    async def serve(number, source, values):
        try:
            names.update(values)
            send("result", number, await evaluate(source, names))
        except Exception as error:
            error.add_note("In the tab:\n" + traceback.format_exc())
            send("error", number, error)

    names = {"asyncio": asyncio, "localsync": localsync, "F": localsync.F}
    names["note"] = lambda value: send("note", None, value)
    requests, tasks = asyncio.StreamReader(limit=2**30), []
    protocol = asyncio.StreamReaderProtocol(requests)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    async for line in requests:
        tasks.append(asyncio.create_task(serve(*pickle.loads(bytes.fromhex(line.decode())))))


if __name__ == "__main__":
    asyncio.run(main())
