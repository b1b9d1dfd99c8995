"""The Kubernetes manifest and the compose file fit the service. No cluster runs here."""

import re
from pathlib import Path

import pytest
import yaml

from app.cli.server import _GRACE_SECONDS
from app.errors import StoreUnavailable
from app.settings import Settings
from tests.support import kubernetes
from tests.support.relay import Agent, relay_profile
from tests.support.world import ok

ROOT = Path(__file__).parents[2]


def probes(replica):
    """Return the status that each of the manifest's probes gets."""
    request = replica.http.build_request
    asked = {
        name: request("GET", probe["path"], headers=kubernetes.PROBE_HEADERS)
        for name, probe in kubernetes.PROBES.items()
    }
    for each in asked.values():
        del each.headers["authorization"]
    return {name: replica.http.send(each).status_code for name, each in asked.items()}


def test_every_grace_period_outlasts_the_longest_stop():
    defaults = Settings()
    longest = defaults.shutdown_delay_seconds + defaults.drain_seconds + _GRACE_SECONDS
    services = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"].values()
    periods = [
        kubernetes.POD["terminationGracePeriodSeconds"],
        *(int(each["stop_grace_period"].removesuffix("s")) for each in services if "build" in each),
        *map(int, re.findall(r"--stop-timeout (\d+)", (ROOT / "docs/guides/kubernetes.md").read_text())),
    ]
    assert len(periods) == 4
    assert min(periods) > longest


def test_the_objects_refer_to_each_other():
    deployment, service = kubernetes.OBJECTS["Deployment"]["spec"], kubernetes.OBJECTS["Service"]["spec"]
    labels = deployment["template"]["metadata"]["labels"]
    budget = kubernetes.OBJECTS["PodDisruptionBudget"]["spec"]
    assert deployment["selector"]["matchLabels"] == service["selector"] == labels
    assert budget["selector"]["matchLabels"] == labels
    assert 0 < budget["maxUnavailable"] < deployment["replicas"]

    (port,) = kubernetes.CONTAINER["ports"]
    named = {probe["port"] for probe in kubernetes.PROBES.values()} | {service["ports"][0]["targetPort"]}
    assert named == {port["name"]}
    mounted = [volume["configMap"]["name"] for volume in kubernetes.POD["volumes"] if "configMap" in volume]
    assert mounted == [kubernetes.OBJECTS["ConfigMap"]["metadata"]["name"]]


def test_the_manifest_sets_real_settings_and_those_that_kubernetes_adds_change_none(monkeypatch):
    defaults = Settings()
    for name, value in kubernetes.SERVICE_VARIABLES.items():
        monkeypatch.setenv(name, value)
    assert Settings() == defaults
    for variable in kubernetes.CONTAINER["env"]:
        monkeypatch.setenv(variable["name"], variable["value"])
    assert Settings().database.startswith("postgresql://")


def test_a_database_outage_holds_back_new_pods_and_leaves_the_others_relaying(locked, monkeypatch):
    relay_profile(locked)
    agent = Agent(locked, "messages")
    agent.say("One")
    assert probes(locked) == {"startup": 200, "readiness": 200, "liveness": 200}

    async def fail(*_, **__):
        raise StoreUnavailable

    with monkeypatch.context() as patch:
        for method in ("read", "write", "probe"):
            patch.setattr(locked.services.database, method, fail)
        assert probes(locked) == {"startup": 503, "readiness": 200, "liveness": 200}
        agent.say("Two")
    assert len(locked.sim.requests) == 2


@pytest.mark.store
def test_a_config_map_that_reaches_the_pods_one_at_a_time_is_published_once(world, tmp_path):
    before = dict(kubernetes.OBJECTS["ConfigMap"]["data"])
    before["profile.toml"] += f'base_url = "{world.sim_url}"\napi_key_env = "TEST_KEY"\n'
    before["context/refunds.md"] = "Refunds take 10 days."
    after = before | {"context/refunds.md": "Refunds take 3 days."}

    def pod(name, files):
        kubernetes.project(files, tmp_path / name / "profiles/default")
        return world.replica(home=tmp_path / name)

    def days(replica, session):
        replica.turn(session, "How long does a refund take?")
        return re.findall(rb"Refunds take (\d+) days", world.last.body)

    first, second = pod("first", before), pod("second", before)
    running = first.session()
    assert days(second, running) == [b"10"]

    kubernetes.project(after, tmp_path / "first/profiles/default")
    assert days(first, first.session()) == [b"3"]
    assert days(second, second.session()) == [b"3"]
    assert days(first, running) == [b"10"]

    kubernetes.project(after, tmp_path / "second/profiles/default")
    assert ok(second.http.post("/refresh", json={}))["warnings"] == []
    world.expect_break("the refresh")
    assert days(pod("third", after), running) == [b"3"]
