"""A disk that can be filled."""

import errno
import resource
import subprocess
from contextlib import contextmanager, suppress


class Disk:
    """A tmpfs where one may be mounted. Elsewhere a limit on file size makes the service's writes fail."""

    def __init__(self, folder):
        self.folder = folder

    def __enter__(self):
        self.folder.mkdir()
        self._mounted = False
        with suppress(FileNotFoundError):
            command = ["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", self.folder]
            self._mounted = subprocess.run(command, capture_output=True).returncode == 0
        self.method = "tmpfs" if self._mounted else "RLIMIT_FSIZE"
        return self

    def __exit__(self, *_):
        if self._mounted:
            subprocess.run(["umount", self.folder], check=True)

    def full(self, pid):
        return self._ballast() if self._mounted else _no_room_for(pid)

    @contextmanager
    def _ballast(self):
        ballast = self.folder / "ballast"
        with ballast.open("wb", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
        try:
            yield
        finally:
            ballast.unlink()


@contextmanager
def _no_room_for(pid):
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
