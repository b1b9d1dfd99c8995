"""The image that the Dockerfile builds, with the simulator on loopback as its provider."""

import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from app.simulator import Reply
from tests.support import kubernetes
from tests.support.world import SOUL, ok, until
from tests.system.image.build import PIP_CERTIFICATES, PIP_CONFIG, output
from tests.system.image.containers import SECONDS, Container, entry_point

KEYS = {"WARMPREFIX_API_KEYS": "web:web-key", "WARMPREFIX_ADMIN_KEYS": "ops:admin-key"}
AS_TENANT = {"authorization": "Bearer web-key"}
AS_ADMIN = {"authorization": "Bearer admin-key"}


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """Two containers for all tests, since each is a whole copy of the image."""
    (bytecode := tmp_path_factory.mktemp("bytecode")).chmod(0o777)
    made = [Container(tmp_path_factory.mktemp("container") / "log", bytecode) for _ in range(2)]
    yield made
    for each in made:
        each.remove()


@pytest.fixture
def containers(copies):
    for each in copies:
        each.volumes, each.environ = [], {}
    return copies


def turn(http, text):
    body = {"key": "chat", "input": text, "instructions": SOUL}
    return ok(http.post("/turns", json=body, headers=AS_TENANT))


def test_it_has_the_extras_and_nothing_of_the_build_and_does_not_start_without_keys(containers):
    fresh = containers[0]
    mounted = (fresh.root / path[1:] for path in (PIP_CONFIG, PIP_CERTIFICATES))
    assert [file for file in mounted if file.exists() and file.read_bytes()] == []
    assert not (fresh.root / "src").exists()
    assert [name for name in fresh.config["Env"] if re.match(r"pip_|\w+_proxy=", name, re.I)] == []

    imported = fresh.run("python", "-c", "import botocore, google.auth, opentelemetry.sdk")
    assert imported.returncode == 0, imported.stderr

    refused = fresh.run(*fresh.command)
    assert refused.returncode != 0
    assert "Without keys the service is open to anyone" in refused.stderr
    assert not fresh.is_healthy()


def test_a_reply_outlives_sigterm_and_the_next_container_goes_on_from_the_volume(world, containers, tmp_path):
    first, second = containers
    # A new volume starts as a copy of the image's folder, with its owner.
    (path,) = first.config["Volumes"]
    output("cp", "--archive", first.root / path[1:], volume := tmp_path / "volume")
    first.volumes = [f"{volume}:{path}"]
    provider = {"OPENAI_BASE_URL": f"{world.sim_url}/v1", "WARMPREFIX_MODEL": "local-model"}
    first.environ = KEYS | provider | {"WARMPREFIX_SHUTDOWN_DELAY_SECONDS": "0"}

    with first.serving() as (process, http), ThreadPoolExecutor() as pool:
        service = entry_point(process)
        assert re.search(r"^Uid:(\s+10001){4}$", Path(f"/proc/{service}/status").read_text(), re.M)
        assert first.is_healthy()
        assert http.post("/turns", json={"key": "chat", "input": "Hello"}).status_code == 401

        world.sim.script(Reply("Sent after the signal.", gate=(gate := threading.Event())))
        running = pool.submit(turn, http, "Hello")
        try:
            until(lambda: world.sim.requests or running.done(), SECONDS)
            os.kill(service, signal.SIGTERM)
            until(lambda: http.get("/readyz").status_code == 503)
            assert not first.is_healthy()
        finally:
            gate.set()
        assert running.result()["text"] == "Sent after the signal."
        assert process.wait(SECONDS) == 0, first.log.read_text()
    assert (volume / "warmprefix.db").stat().st_uid == 10001

    second.volumes, second.environ = first.volumes, first.environ
    with second.serving() as (_, http):
        again = turn(http, "And again")
    assert again["session_id"] == running.result()["session_id"]
    assert b"Sent after the signal." in world.last.body
    assert again["usage"]["cached_tokens"] > 0.9 * running.result()["usage"]["input_tokens"]


def test_it_serves_with_the_mounts_and_variables_of_the_manifests_pod(world, containers, tmp_path):
    pod, sources = containers[0], {volume["name"]: volume for volume in kubernetes.POD["volumes"]}
    files = dict(kubernetes.OBJECTS["ConfigMap"]["data"])
    files["profile.toml"] += f'base_url = "{world.sim_url}"\n'
    for mount in kubernetes.CONTAINER["volumeMounts"]:
        (folder := tmp_path / "mounts" / mount["name"]).mkdir(parents=True)
        if "configMap" in sources[mount["name"]]:
            kubernetes.project(files, profile := folder)
        else:
            folder.chmod(0o777)  # as an emptyDir is
        pod.volumes.append(f"{folder}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}")
    pod.environ = KEYS | kubernetes.SERVICE_VARIABLES | {"ANTHROPIC_API_KEY": "sk-test-provider-key"}
    assert pod.config["User"] == str(kubernetes.POD["securityContext"]["runAsUser"])

    with pod.serving() as (_, http):
        assert [port["containerPort"] for port in kubernetes.CONTAINER["ports"]] == [http.base_url.port]
        for probe in kubernetes.PROBES.values():
            ok(http.get(probe["path"], headers=kubernetes.PROBE_HEADERS))
        turn(http, "Hello")
        assert files["SOUL.md"].strip() in world.last.json["system"][0]["text"]

        kubernetes.project(files | {"SOUL.md": "Answer in French."}, profile)
        ok(http.post("/refresh", json={}, headers=AS_ADMIN))
        world.expect_break("refresh")
        turn(http, "And again")
        assert "Answer in French." in world.last.json["system"][0]["text"]
