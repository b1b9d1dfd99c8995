"""A program that runs an MCP server and ends it, with all that it started, when the service is gone.

A server should exit when its input closes, but one that hangs or is still starting does not, and a
service that was killed cannot send it a signal. The SDK starts this as the leader of a new process group.
The server's output passes through it, so that an oversized message is dropped before the SDK reads it.
It runs without site-packages, so it imports only the standard library.
"""

import io
import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

MAX_MESSAGE_BYTES = 8 * 1024 * 1024
DROPPED = "notifications/warmprefix/dropped"
"""The method of the notification that takes the place of a longer message."""

_GRACE_SECONDS = 1


def main(command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # a handler, since the server would inherit SIG_IGN
    try:
        server = subprocess.Popen(command, stdout=subprocess.PIPE)
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}.")
    relay = threading.Thread(target=_relay, args=(server.stdout,), daemon=True)
    relay.start()
    threading.Thread(target=_end_when_input_closes, daemon=True).start()
    server.wait()
    relay.join(_GRACE_SECONDS)  # for its last output, unless a process that it left keeps the pipe open
    _signal_group(signal.SIGKILL)


def _relay(output: io.BufferedReader) -> None:
    # The service learns of the server's end when this pipe closes.
    with suppress(BrokenPipeError), output, open(1, "wb") as service:
        while line := output.readline(MAX_MESSAGE_BYTES + 1):
            fits = len(line) <= MAX_MESSAGE_BYTES
            service.write(line if fits else f'{{"jsonrpc": "2.0", "method": "{DROPPED}"}}\n'.encode())
            service.flush()
            while line and not line.endswith(b"\n"):
                line = output.readline(65536)


def _end_when_input_closes() -> None:
    hangup = select.poll()
    hangup.register(0, select.POLLHUP)
    hangup.poll()
    for number in (signal.SIGTERM, signal.SIGKILL):
        time.sleep(_GRACE_SECONDS)
        _signal_group(number)


def _signal_group(number: int) -> None:
    # By our own id: if we were not started as a leader, this fails and harms no one else's group.
    os.killpg(os.getpid(), number)


if __name__ == "__main__":
    main(sys.argv[1:])
