"""Runs the support chat on loopback: the backend, warmprefix, and the simulator in place of a model."""

import argparse
import asyncio
import json
import os
import re
import secrets
import socket
import sys
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import uvicorn
from backend import create_backend

from app.main import create_app
from app.settings import Settings
from app.simulator import Call, Recorded, Reply, Simulator

OFFERS = cycle(
    (
        "I am sorry to hear that. Ask me to refund an order, such as order 81, or attach its invoice.",
        "Let me put that right. Attach the invoice, or tell me which order to refund.",
    )
)


def play_the_model(request: Recorded) -> Reply:
    newest, said = request.messages[-1], request.last_text.rpartition("</turn_context>")[2]
    if newest["role"] == "tool":
        return Reply("Very well, I have not refunded it." if "not run" in said else f"Done. {said}", chunks=4)
    if order := re.search(r"refund\D{0,20}(\d{1,9})", said, re.IGNORECASE):
        return Reply("I can do that.", calls=[Call("refund", json.dumps({"order": int(order[1])}))])
    if "<document" in said or ";base64," in json.dumps(newest):
        return Reply("Thank you, I have your file. Which order shall I refund?", chunks=8)
    return Reply(next(OFFERS), chunks=12)


async def serve(port: int, folder: str) -> None:
    listeners = [socket.create_server(("127.0.0.1", number)) for number in (0, 0, port)]
    model_url, service_url, page_url = (f"http://127.0.0.1:{each.getsockname()[1]}" for each in listeners)

    simulator, key = Simulator(record=False), secrets.token_urlsafe()
    simulator.responder = play_the_model
    settings = Settings(
        home=Path(__file__).parent,
        database_url=f"sqlite:///{folder}/chat.db",
        model="demo",
        api_keys=f"fernwood:{key}",
        cors_origins=(page_url, page_url.replace("127.0.0.1", "localhost")),
    )
    path = os.pathsep.join((str(Path(sys.executable).parent), os.defpath))
    service = create_app(settings, environ={"OPENAI_BASE_URL": f"{model_url}/v1", "PATH": path})
    headers = {"Authorization": f"Bearer {key}"}
    async with httpx.AsyncClient(
        base_url=service_url, headers=headers, timeout=30, trust_env=False
    ) as client:
        apps = (simulator.app, service, create_backend(client))
        servers = [uvicorn.Server(uvicorn.Config(app, log_level="warning")) for app in apps]
        print(f"The chat is at {page_url}", flush=True)
        await asyncio.gather(*(server.serve([each]) for server, each in zip(servers, listeners, strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080, help="0 picks a free one")
    with TemporaryDirectory() as folder, suppress(KeyboardInterrupt):
        asyncio.run(serve(parser.parse_args().port, folder))
