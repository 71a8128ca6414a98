"""Shows who is signed in to the site, live. website.py says how to run the two."""

import asyncio
from contextlib import suppress

import localsync
from localsync import F


async def show() -> None:
    async with localsync.connect("signups") as db:
        # While it is loaded, this connection deletes each session when its time comes.
        sessions = await db.collection("sessions", expires="until")
        emails = sessions.select(email=F.email).distinct().order_by(F.email)
        async with emails.live() as live:
            async for rows in live:
                print("signed in:", ", ".join(row["email"] for row in rows) or "nobody", flush=True)


async def main() -> None:
    while True:
        try:
            await show()
        except localsync.ConnectionClosedError as closure:
            # `connect` waits its turn behind the delete, restore or upgrade, so it needs no pause.
            print(f"closed ({closure.reason}); reconnecting", flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main())
