"""The commands that listen on a port."""

import os
import signal
import sys
from typing import Annotated

import typer

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 picks a free one.")]


def serve(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Start the service. Off loopback it needs keys and a provider."""
    if os.getpid() == 1:  # a container's first process ignores SIGTERM until the server sets its handler
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    # httpx does without its command line if that cannot be imported, and so without rich and pygments.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]

    from app import logs
    from app.cli.server import Server, bind
    from app.main import create_app
    from app.settings import Settings
    from app.values.addresses import is_loopback

    settings = Settings.from_environment()
    logs.configure(settings.log_level)
    with bind(host, port) as listener:
        service = create_app(settings, public=not is_loopback(host))
        Server(service, service.state.services).run([listener])


def simulate(host: Host = "127.0.0.1", port: Port = 8100) -> None:
    """Run a stand-in model provider that speaks all three wire formats and keeps a prompt cache."""
    from app import logs
    from app.cli.server import Server, bind
    from app.simulator import Simulator

    logs.configure("INFO")
    with bind(host, port) as listener:
        Server(Simulator(record=False).app).run([listener])
