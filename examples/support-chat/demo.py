"""Runs the support chat on loopback: the backend, warmprefix, and the simulator in place of a model."""

import argparse
import asyncio
import os
import secrets
import socket
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import uvicorn
from backend import create_backend
from scripted_model import create_model
from starlette.types import ASGIApp

from app.main import create_app
from app.settings import Settings

HERE = Path(__file__).parent


def listen(port: int) -> tuple[socket.socket, str]:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot listen on port {port}: {error}. Choose another with --port or --service-port.")
    return listener, f"http://127.0.0.1:{listener.getsockname()[1]}"


def api_key(folder: Path) -> str:
    """Read the shop's API key, or make it on the first run. Tokens last only as long as their key."""
    file = folder / "api-key"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not file.exists():
            file.touch(mode=0o600)
            file.write_text(secrets.token_urlsafe())
        return file.read_text()
    except OSError as error:
        sys.exit(f"Cannot keep the chats in {folder}: {error.strerror}. Choose another folder with --data.")


def start(app: ASGIApp, listener: socket.socket) -> asyncio.Task[None]:
    return asyncio.create_task(uvicorn.Server(uvicorn.Config(app, log_level="warning")).serve([listener]))


async def serve(options: argparse.Namespace) -> None:
    page_socket, page_url = listen(options.port)
    service_socket, service_url = listen(options.service_port)
    model_socket, model_url = listen(0)
    key = api_key(options.data)
    settings = Settings(
        home=HERE,
        database_url=f"sqlite:///{options.data.resolve() / 'chats.db'}",
        model="demo",
        api_keys=f"fernwood:{key}",
        cors_origins=(page_url, page_url.replace("127.0.0.1", "localhost")),
    )
    environ = {
        "OPENAI_BASE_URL": options.provider or f"{model_url}/v1",
        "PATH": os.pathsep.join((str(Path(sys.executable).parent), os.defpath)),
    }
    # Ctrl-C stops the servers in the reverse order, so a reply that is under way can finish.
    servers = [
        start(create_model(), model_socket),
        start(create_app(settings, environ=environ), service_socket),
    ]
    headers = {"Authorization": f"Bearer {key}"}
    async with httpx.AsyncClient(
        base_url=service_url, headers=headers, timeout=30, trust_env=False
    ) as client:
        servers.append(start(create_backend(client), page_socket))
        print(f"warmprefix is at {service_url}\nThe chat is at {page_url}", flush=True)
        await asyncio.gather(*servers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080, help="the page's port; 0 picks a free one")
    parser.add_argument(
        "--service-port", type=int, default=8081, help="warmprefix's port; 0 picks a free one"
    )
    parser.add_argument("--data", type=Path, default=HERE / "data", help="the folder that keeps the chats")
    parser.add_argument("--provider", metavar="URL", help="a Chat Completions server to use as the model")
    with suppress(KeyboardInterrupt):
        asyncio.run(serve(parser.parse_args()))
