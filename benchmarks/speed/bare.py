"""The floor: a FastAPI route that does only what a durable turn must.

It commits a claim, joins stored bytes, calls the provider and commits the reply. History is read from
memory. There are no profiles, leases, parity checks, metrics, logs or error handling.
"""

import argparse
import asyncio
import queue
import threading
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx
import sqlalchemy as sa
import uvicorn
from fastapi import FastAPI, Response
from fastapi.responses import StreamingResponse
from httpx_aiohttp import AiohttpTransport
from msgspec.json import decode, encode
from pydantic import BaseModel

from benchmarks.speed.text import MODEL, SYSTEM_PROMPT

SCHEMA = sa.MetaData()
SESSIONS = sa.Table(
    "sessions", SCHEMA, sa.Column("id", sa.Text, primary_key=True), sa.Column("revision", sa.Integer)
)
LOG = sa.Table(
    "log",
    SCHEMA,
    sa.Column("session_id", sa.Text, primary_key=True),
    sa.Column("revision", sa.Integer, primary_key=True),
    sa.Column("fragment", sa.LargeBinary),
)
CREATE = SESSIONS.insert()
CLAIM = (
    SESSIONS.update()
    .where(SESSIONS.c.id == sa.bindparam("session_id"))
    .values(revision=SESSIONS.c.revision + 1)
    .returning(SESSIONS.c.revision)
)
APPEND = LOG.insert()

SYSTEM = encode({"role": "system", "content": SYSTEM_PROMPT})
JSON = {"content-type": "application/json"}

Work = Callable[[sa.Connection], Any]


class Writer:
    """One thread that commits, in one transaction, all the work that arrived during the last commit."""

    def __init__(self, database: Path) -> None:
        self._connection = sa.create_engine(f"sqlite:///{database}").connect()
        self._connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        self._connection.exec_driver_sql("PRAGMA synchronous=FULL")
        SCHEMA.create_all(self._connection)
        self._connection.commit()
        self._waiting: queue.SimpleQueue[tuple[Work, asyncio.Future[Any]]] = queue.SimpleQueue()
        threading.Thread(target=self._run, daemon=True).start()

    def commit(self, work: Work) -> asyncio.Future[Any]:
        committed = asyncio.get_running_loop().create_future()
        self._waiting.put((work, committed))
        return committed

    def _run(self) -> None:
        while True:
            group = [self._waiting.get()]
            while not self._waiting.empty():
                group.append(self._waiting.get())
            with self._connection.begin():
                results = [(future, work(self._connection)) for work, future in group]
            group[0][1].get_loop().call_soon_threadsafe(self._resolve, results)

    @staticmethod
    def _resolve(results: list[tuple[asyncio.Future[Any], Any]]) -> None:
        for future, result in results:
            future.set_result(result)


class TurnRequest(BaseModel):
    input: str
    stream: bool = False


async def text_deltas(response: httpx.Response) -> AsyncIterator[list[str]]:
    """The text of each event, grouped as it came off the socket."""
    unfinished = b""
    async for received in response.aiter_bytes():
        *events, unfinished = (unfinished + received).split(b"\n\n")
        chunks = [decode(event[len(b"data: ") :]) for event in events if event != b"data: [DONE]"]
        if texts := [
            text for c in chunks for choice in c["choices"] if (text := choice["delta"].get("content"))
        ]:
            yield texts


def create_app(database: Path, provider_url: str) -> FastAPI:
    writer = Writer(database)
    histories: dict[str, list[bytes]] = {}
    client = httpx.AsyncClient(transport=AiohttpTransport(), timeout=60)
    url = httpx.URL(f"{provider_url}/chat/completions")

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with client:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.get("/readyz")
    async def ready() -> Response:
        return Response()

    @app.post("/sessions", status_code=201)
    async def create_session() -> dict[str, str]:
        session_id = uuid.uuid4().hex
        await writer.commit(lambda db: db.execute(CREATE, {"id": session_id, "revision": 0}).close())
        histories[session_id] = [SYSTEM]
        return {"id": session_id}

    @app.post("/sessions/{session_id}/turns")
    async def take_turn(session_id: str, turn: TurnRequest) -> Response:
        revision = await writer.commit(lambda db: db.scalar(CLAIM, {"session_id": session_id}))
        history = histories[session_id]
        question = encode({"role": "user", "content": turn.input})
        messages = b",".join([*history, question])
        body = b'{"model":%b,"stream":%b,"messages":[%b]}' % (encode(MODEL), encode(turn.stream), messages)

        async def finish(text: str) -> bytes:
            fragment = question + b"," + encode({"role": "assistant", "content": text})
            row = {"session_id": session_id, "revision": revision, "fragment": fragment}
            await writer.commit(lambda db: db.execute(APPEND, row).close())
            history.append(fragment)
            return encode({"text": text})

        async def events() -> AsyncIterator[bytes]:
            reply: list[str] = []
            async with client.stream("POST", url, content=body, headers=JSON) as response:
                async for texts in text_deltas(response):
                    reply += texts
                    yield b"".join(b"event: text.delta\ndata: %b\n\n" % encode({"text": t}) for t in texts)
            yield b"event: turn.finished\ndata: %b\n\n" % await finish("".join(reply))

        if turn.stream:
            return StreamingResponse(events(), media_type="text/event-stream")
        response = await client.post(url, content=body, headers=JSON)
        text = decode(response.content)["choices"][0]["message"]["content"]
        return Response(await finish(text), media_type="application/json")

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--database", type=Path, required=True)
    parser.add_argument("--provider", required=True)
    arguments = parser.parse_args()
    uvicorn.run(create_app(arguments.database, arguments.provider), port=arguments.port, access_log=False)


if __name__ == "__main__":
    main()
