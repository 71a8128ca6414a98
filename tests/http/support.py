"""The protocol as docs/protocol.md gives it, written with the standard library; and bad lines."""

import asyncio
import gzip
import json
import socket
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import httpx

from tests.gateways import serving_app

MEDIA_TYPE = "application/vnd.localsync+json"
MIB = 2**20
WRITER = "0123456789abcdef" * 2


def envelope(body, call="c1"):
    return {"protocol": 1, "call": call, "body": body}


def a_push(*patches, number=1, writer=WRITER):
    head = {"writer": writer, "number": number, "at": "2026-01-05T09:30:00Z", "version": 0}
    return {"mutations": [head | {"meta": None, "patches": list(patches)}]}


def a_pull(cursor=None, stores=None):
    stores = {"items": "id"} if stores is None else stores
    return {"stores": stores, "cursor": cursor, "writers": [WRITER], "version": 0}


class Caller:
    """A client that sends whatever it is told to."""

    def __init__(self, client):
        self.client = client

    async def send(self, name, content, **headers):
        headers = {"content-type": MEDIA_TYPE} | {
            name.replace("_", "-"): value for name, value in headers.items()
        }
        return await self.client.post(name, content=content, headers=headers)

    async def send_gzipped(self, name, content):
        return await self.send(name, gzip.compress(content, 1), content_encoding="gzip")

    async def call(self, name, body):
        return await self.send(name, json.dumps(envelope(body)).encode())

    async def answer(self, name, body):
        response = await self.call(name, body)
        assert response.status_code == 200, response.text
        return response.json()["body"]


@asynccontextmanager
async def calling(app):
    async with serving_app(app) as url, httpx.AsyncClient(base_url=url, timeout=60) as client:
        yield Caller(client)


@asynccontextmanager
async def listening(handle):
    """A TCP server on 127.0.0.1. Gives its address, as a URL."""
    connections = {}

    async def serve(reader, writer):
        connections[asyncio.current_task()] = writer
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await handle(reader, writer)
        writer.close()

    listener = socket.socket(proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**15)
    listener.bind(("127.0.0.1", 0))
    server = await asyncio.start_server(serve, sock=listener, limit=2**14)
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.close()
        for _ in range(5):  # the steps from an accept to `serve`
            await asyncio.sleep(0)
        for task, writer in connections.items():
            writer.transport.abort()
            task.cancel()
        await asyncio.gather(*connections)


class Line:
    """Passes bytes on to a server, and counts them. It rests after each piece of 16 KiB."""

    def __init__(self, url, rest=0):
        self._port = urlsplit(url).port
        self._rest = rest
        self.passed = {"up": 0, "down": 0}

    async def __call__(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        try:
            await asyncio.gather(
                self._pass("up", reader, far_writer), self._pass("down", far_reader, writer)
            )
        finally:
            far_writer.transport.abort()

    async def _pass(self, way, reader, writer):
        with suppress(OSError):
            while piece := await reader.read(2**14):
                self.passed[way] += len(piece)
                writer.write(piece)
                await writer.drain()
                await asyncio.sleep(self._rest)
        writer.close()


async def read_request(reader):
    """The name of the call, and its envelope."""
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().splitlines()
    headers = dict(line.split(": ", 1) for line in lines if line)
    body = await reader.readexactly(int(headers["content-length"]))
    if headers.get("content-encoding") == "gzip":
        body = gzip.decompress(body)
    return first.split()[1].strip("/"), json.loads(body)


def reply(content, status=200, content_type=MEDIA_TYPE, **headers):
    """The bytes of a whole one."""
    if not isinstance(content, bytes):
        content = json.dumps(content).encode()
    headers = {"content_type": content_type, "content_length": len(content)} | headers
    lines = [f"HTTP/1.1 {status} X", "connection: close"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + content


def replying(make):
    """For `listening`. It sends what `make(name, envelope)` returns."""

    async def handle(reader, writer):
        writer.write(make(*await read_request(reader)))
        await writer.drain()

    return handle
