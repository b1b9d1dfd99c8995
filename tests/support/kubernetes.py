"""The objects in deploy/kubernetes.yaml, and what Kubernetes gives a pod that is made from them."""

import shutil
import tempfile
from pathlib import Path

import yaml

_MANIFEST = Path(__file__).parents[2] / "deploy/kubernetes.yaml"
OBJECTS = {found["kind"]: found for found in yaml.safe_load_all(_MANIFEST.read_text())}
POD = OBJECTS["Deployment"]["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
PROBES = {name: CONTAINER[f"{name}Probe"]["httpGet"] for name in ("startup", "readiness", "liveness")}

PROBE_HEADERS = {"host": "192.0.2.7:8000", "user-agent": "kube-probe/1.34"}
"""A probe names the pod by its address, and has no key."""

SERVICE_VARIABLES = {
    "WARMPREFIX_SERVICE_HOST": "192.0.2.1",
    "WARMPREFIX_SERVICE_PORT": "8000",
    "WARMPREFIX_SERVICE_PORT_HTTP": "8000",
    "WARMPREFIX_PORT": "tcp://192.0.2.1:8000",
    "WARMPREFIX_PORT_8000_TCP": "tcp://192.0.2.1:8000",
    "WARMPREFIX_PORT_8000_TCP_ADDR": "192.0.2.1",
    "WARMPREFIX_PORT_8000_TCP_PORT": "8000",
    "WARMPREFIX_PORT_8000_TCP_PROTO": "tcp",
}
"""What a Service with the name `warmprefix` adds to the environment of every pod in its namespace."""


def project(files, folder):
    """Write or update a ConfigMap's volume as the kubelet does: links through `..data`, which it swaps."""
    folder.mkdir(parents=True, exist_ok=True)
    data = folder / "..data"
    before, now = data.resolve() if data.exists() else None, Path(tempfile.mkdtemp(prefix="..", dir=folder))
    now.chmod(0o755)
    for path, text in files.items():
        (now / path).parent.mkdir(parents=True, exist_ok=True)
        (now / path).write_text(text)
    (folder / "..data_tmp").symlink_to(now.name)
    (folder / "..data_tmp").replace(data)
    for entry in now.iterdir():
        if not (folder / entry.name).is_symlink():
            (folder / entry.name).symlink_to(f"..data/{entry.name}")
    if before:
        shutil.rmtree(before)
