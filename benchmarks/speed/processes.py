"""Servers as child processes, and what they use. Needs Linux, for /proc and per-process CPU clocks."""

import os
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
START_SECONDS = 180
# Nothing else is inherited, so that no key, proxy or setting of the caller's reaches a server.
INHERITED = ("HOME", "LANG", "LD_LIBRARY_PATH", "PATH", "TMPDIR")


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    start_seconds: float


@contextmanager
def serve(
    command: Sequence[str | Path], *, ready: str, folder: Path, env: Mapping[str, str] | None = None
) -> Iterator[Server]:
    """Run `command --port N` until the path `ready` answers 200. Its output goes to a log in `folder`."""
    port = free_port()
    inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
    log_path = folder / f"server-{port}.log"
    started = time.perf_counter()
    with log_path.open("wb") as log:
        process = subprocess.Popen(
            [*command, "--port", str(port)],
            cwd=folder,
            env={**inherited, "PYTHONPATH": str(ROOT), **(env or {})},
            stdout=log,
            stderr=log,
        )
    try:
        while not _answers(port, ready):
            if process.poll() is not None or time.perf_counter() - started > START_SECONDS:
                raise RuntimeError("the server did not start")
            time.sleep(0.01)
        yield Server(f"http://127.0.0.1:{port}", process.pid, time.perf_counter() - started)
    except Exception as error:
        error.add_note(f"\nThe last output of {command}:\n{log_path.read_text(errors='replace')[-2000:]}")
        raise
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()
        process.wait()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _answers(port: int, path: str) -> bool:
    connection = HTTPConnection("127.0.0.1", port, timeout=START_SECONDS)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def cpu_seconds(pids: Iterable[int]) -> float:
    """User and system time of these processes, all their threads and all their descendants."""
    total = 0.0
    for pid in _with_descendants(pids):
        with suppress(FileNotFoundError, ProcessLookupError):
            reaped_ticks = sum(map(int, _stat(pid)[13:15]))
            # The id that clock_getcpuclockid(3) gives. It counts nanoseconds; /proc counts 10 ms ticks.
            clock = (~pid << 3) | 2
            total += time.clock_gettime(clock) + reaped_ticks / os.sysconf("SC_CLK_TCK")
    return total


def peak_megabytes(pids: Iterable[int]) -> float:
    """The most resident memory that each of these processes and their descendants has held, summed."""
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in _with_descendants(pids))
    lines = (line for status in statuses for line in status.splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) * 1024 / 1e6


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat that follow the program's name, which may hold spaces."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _with_descendants(pids: Iterable[int]) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(FileNotFoundError, ProcessLookupError):
            children.setdefault(int(_stat(pid)[1]), []).append(pid)
    family = list(pids)
    for pid in family:
        family.extend(children.get(pid, []))
    return family
