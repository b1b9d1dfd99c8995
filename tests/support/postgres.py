"""A throwaway PostgreSQL server, and a PgBouncer in front of it, each on a free loopback port."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import psycopg

from tests.support.ports import free_port

START_SECONDS = 60


class Postgres:
    """Starts on entry; stops and erases its data on exit.

    `fsync=False` is quicker and loses nothing unless the machine itself dies. Benchmarks need `True`.
    """

    def __init__(self, *, fsync: bool = False) -> None:
        self._fsync = fsync
        self._programs = _find_programs()
        self._account = _unprivileged_account()
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.port = free_port()
        self._directory = Path(tempfile.mkdtemp(prefix="warmprefix-postgres-"))
        try:
            self._initialise()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(crash=True)
        shutil.rmtree(self._directory)

    @property
    def pid(self) -> int:
        assert self._process, "the server is stopped"
        return self._process.pid

    def new_database(self, like: str = "template1") -> str:
        """Create a database, empty or as a copy of the one with that URL, and return its URL."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            # From version 15 on, a copy goes through the write-ahead log by default, which is slower.
            strategy = "STRATEGY FILE_COPY" if connection.info.server_version >= 150000 else ""
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like.rpartition('/')[2]} {strategy}")
        return self._url(name)

    def drop_database(self, url: str) -> None:
        """Its files go much faster now than once they have reached the disk."""
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def start(self) -> None:
        """Start on the same port and data, and return once connections are accepted."""
        if self._process:
            return
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            "fsync": "on" if self._fsync else "off",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        log_path = self._directory / "server.log"
        with log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [self._programs / "postgres", "-D", "data", *options],
                cwd=self._directory,
                stdout=log,
                stderr=log,
                **self._account,
            )
        _await_connections(self._process, self._url("postgres"), log_path)

    def stop(self, *, crash: bool = False) -> None:
        """Drop every connection and stop. After `crash`, the next start recovers from the write-ahead log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(START_SECONDS)
            self._process = None

    def restart(self, *, crash: bool = False) -> None:
        self.stop(crash=crash)
        self.start()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Freeze the server's processes. Their connections stay open, and nothing answers."""
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            os.kill(self.pid, signal.SIGSTOP)
            others = connection.execute("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")
            pids = [self.pid, *(pid for (pid,) in others)]
        try:
            _signal_all(pids, signal.SIGSTOP)
            yield
        finally:
            _signal_all(pids[::-1], signal.SIGCONT)

    def _initialise(self) -> None:
        if self._account:
            os.chown(self._directory, self._account["user"], self._account["group"])
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        done = subprocess.run(
            [self._programs / "initdb", "-D", "data", *options],
            cwd=self._directory,
            capture_output=True,
            text=True,
            **self._account,
        )
        if done.returncode:
            raise RuntimeError(f"initdb failed:\n{done.stderr}")

    def _url(self, database: str) -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"


class PgBouncer:
    """Pools in transaction mode, with `size` connections to each of the server's databases."""

    def __init__(self, server: Postgres, size: int, **settings: object) -> None:
        self._server = server
        self._settings = {"pool_mode": "transaction", "default_pool_size": size, **settings}

    def __enter__(self) -> Self:
        # Debian keeps it in /usr/sbin, which only root has on PATH.
        if (program := shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")) is None:
            raise RuntimeError("pgbouncer was not found: install it, or put it on PATH")
        self.port = free_port()
        self._directory = Path(tempfile.mkdtemp(prefix="warmprefix-pgbouncer-"))
        self._directory.chmod(0o755)
        settings = {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": ""}
        lines = [
            f"[databases]\n* = host=127.0.0.1 port={self._server.port} user=postgres",
            "[pgbouncer]\nauth_type = any",
            *(f"{name} = {value}" for name, value in (settings | self._settings).items()),
        ]
        configuration, log_path = self._directory / "pgbouncer.ini", self._directory / "pgbouncer.log"
        configuration.write_text("\n".join(lines) + "\n")
        configuration.chmod(0o644)
        with log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [program, configuration], stdout=log, stderr=log, **_unprivileged_account()
            )
        try:
            _await_connections(self._process, self.url("postgres"), log_path)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._directory)

    def url(self, database: str) -> str:
        """Return the pooled URL of the database with this name or URL."""
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database.rpartition('/')[2]}"


def _await_connections(process: subprocess.Popen[bytes], url: str, log_path: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while True:
        with suppress(psycopg.OperationalError):
            return psycopg.connect(url, connect_timeout=2).close()
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"The server did not start:\n{log_path.read_text()}")
        time.sleep(0.05)


def _signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _find_programs() -> Path:
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    # Debian keeps the server's programs off PATH, in one folder for each major version.
    if installed := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(installed, key=lambda path: float(path.parts[-3])).parent
    raise RuntimeError("PostgreSQL's initdb was not found: install the server, or put its programs on PATH")


def _unprivileged_account() -> dict[str, Any]:
    """Arguments for `subprocess`: PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
