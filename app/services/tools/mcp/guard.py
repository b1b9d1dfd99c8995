"""A program that runs an MCP server and ends it, with all that it started, when the service is gone.

A server should exit when its input closes, but one that hangs or is still starting does not, and a
service that was killed cannot send it a signal. The SDK starts this as the leader of a new process group.
The server's output passes through it, so that an oversized message is cut before the SDK reads it.
"""

import io
import os
import runpy
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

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
    relay.join(_GRACE_SECONDS)  # for its last words, unless a process that it left keeps the pipe open
    _signal_group(signal.SIGKILL)


def _relay(output: io.BufferedReader) -> None:
    cutter = runpy.run_path(os.path.join(os.path.dirname(__file__), "oversize.py"))["Cutter"]()
    # The service learns of the server's end when this pipe closes.
    with suppress(BrokenPipeError), output, open(1, "wb") as service:
        while chunk := output.read1(65536):
            service.write(cutter.lines(chunk))
            service.flush()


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
