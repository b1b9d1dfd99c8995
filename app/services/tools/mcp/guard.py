"""A program that runs an MCP server and ends it, with all that it started, when the service is gone.

A server should exit when its input closes, but one that hangs or is still starting does not, and a
service that was killed cannot send it a signal. The SDK starts this as the leader of a new process group.
"""

import os
import select
import signal
import subprocess
import sys
import threading
import time

_GRACE_SECONDS = 1


def main(command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # a handler, since the server would inherit SIG_IGN
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}.")
    os.close(1)  # the service learns of the server's end from this pipe
    threading.Thread(target=_end_when_input_closes, daemon=True).start()
    server.wait()
    _signal_group(signal.SIGKILL)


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
