"""The service as process 1, which it is in a container that has no init."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path


def test_sigterm_stops_it_while_it_still_waits_for_its_database(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        address = f"postgresql://nobody@127.0.0.1:{silent.getsockname()[1]}/none?connect_timeout=30"
        environ = {"WARMPREFIX_HOME": str(tmp_path), "WARMPREFIX_DATABASE_URL": address, "PATH": os.defpath}
        command = ["unshare", "--pid", "--kill-child", sys.executable, "-m", "app", "serve", "--port", "0"]
        with subprocess.Popen(command, env=environ) as parent, silent.accept()[0]:
            service = int(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text())
            os.kill(service, signal.SIGTERM)
            assert parent.wait() == 0
