import os
import socket
from pathlib import Path

import pytest

# `make test-clients` installs the programs and names their folder.
collect_ignore_glob = [] if "AGENT_MODULES" in os.environ else ["test_*.py"]


@pytest.fixture(scope="session")
def program():
    """Finds an installed program. It would call home, so it runs only where there is just loopback."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert routes == [], f"run these in a network namespace of their own, not with {socket.if_nameindex()}"
    return lambda pattern: str(min(Path(os.environ["AGENT_MODULES"]).glob(pattern)))
