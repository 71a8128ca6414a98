"""An editor of notes that a server owns: an edit shows at once, and is stored if the server agrees.

python docs/examples/editor.py

It starts its own small server on 127.0.0.1, and needs httpx.
"""

import asyncio
import json
import tempfile
import threading
from dataclasses import asdict, dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

import localsync


@dataclass
class Note:
    id: int
    title: str
    tags: list[str] = field(default_factory=list)


async def upgrade(step: localsync.Upgrade) -> None:
    """Runs once, in whichever process first asks for a newer version."""
    if step.old_version < 1:
        await step.put_many("notes", [{"id": 1, "title": "Plan", "tags": "work,draft"}])
    if step.old_version < 2 <= step.new_version:  # tags were one string in version 1
        await step.transform("notes", lambda row: row.update(tags=row["tags"].split(",")))


async def edit(folder: str, url: str) -> None:
    old = await localsync.connect("notes", directory=folder, version=1, on_upgrade=upgrade)

    async with (
        localsync.connect("notes", directory=folder, version=2, on_upgrade=upgrade) as db,
        httpx.AsyncClient(trust_env=False) as client,
    ):
        print("the version 1 connection was closed for:", await old.wait_closed())

        async def send(proposal: localsync.Proposal) -> None:
            edits = {change.key: change.row and asdict(change.row) for change in proposal.changes}
            response = await client.post(url, json=edits)
            response.raise_for_status()  # raising rejects the write

        notes = await db.collection("notes", schema=Note, on_write=send)
        print("upgraded:", notes[1])

        for title in ("Plan B", ""):
            write = notes.update(1, {"title": title})
            print(f"showing {notes[1].title!r}, pending: {notes.is_pending(1)}")
            try:
                await write
                print(f"accepted: {notes[1].title!r}")
            except httpx.HTTPStatusError as refusal:
                print(f"refused with {refusal.response.status_code}, back to {notes[1].title!r}")
        print("stored:", await notes.export())


class Server(BaseHTTPRequestHandler):
    """It refuses a note with no title."""

    def do_POST(self) -> None:
        edits = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(
            204 if all(not note or note["title"] for note in edits.values()) else 422
        )
        self.end_headers()

    def log_message(self, format: str, *arguments: object) -> None:
        pass


if __name__ == "__main__":
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Server) as server,
        tempfile.TemporaryDirectory() as d,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        asyncio.run(edit(d, f"http://127.0.0.1:{server.server_port}/notes"))
        server.shutdown()
