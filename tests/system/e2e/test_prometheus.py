"""The metrics, the alert rules and the dashboard, on promtool and a real Prometheus."""

import json
import math
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.ports import free_port
from tests.support.world import ok, until

DEPLOY = Path(__file__).parents[3] / "deploy"
RULES = DEPLOY / "prometheus" / "alerts.yml"
VARIABLES = {"$__rate_interval": "1m", "$__range": "1h", "$profile": ".*"}


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def session(world):
    """Has taken two turns, because Prometheus extrapolates a series that starts at zero differently."""
    session = world.session()
    for text in ("Hello", "Again"):
        world.turn(session, text, stream=True)
    return session


@pytest.fixture
def query(world, session, tmp_path):
    """Asks a Prometheus that runs the shipped configuration, scraping the service five times a second."""
    config = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "200ms", "evaluation_interval": "200ms"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [world.url.removeprefix("http://")]}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        assert server.poll() is None, "Prometheus stopped"
        with suppress(httpx.ConnectError):
            reply = http.get("/api/v1/query", params={"query": expression})
            if reply.status_code != 503:
                values = [float(series["value"][1]) for series in ok(reply)["data"]["result"]]
                return [value for value in values if not math.isnan(value)]
        return []

    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with (
        httpx.Client(base_url=f"http://{address}", trust_env=False) as http,
        subprocess.Popen(["prometheus", "--log.level=warn", *options], cwd=tmp_path) as server,
    ):
        try:
            until(lambda: query("up == 1"), 60)
            yield query
        finally:
            server.kill()


def test_the_metrics_pass_promtool(world, session):
    promtool("check", "metrics", text=world.http.get("/metrics").text)


def test_the_configuration_is_valid_and_the_rules_pass_their_tests():
    promtool("check", "config", DEPLOY / "prometheus" / "prometheus.yml")
    promtool("test", "rules", DEPLOY / "prometheus" / "alerts_test.yml")


def test_every_dashboard_query_and_rule_finds_data_in_a_real_prometheus(world, session, query):
    world.turn(session, "A hit", stream=True)
    world.sim.evict()
    world.turn(session, "A miss", stream=True)
    world.warm(world.session())
    until(lambda: query('warmprefix_warmings_total{result="warmed"} == 1'))

    dashboard = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())
    found = {}
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            found[panel["title"]] = query(re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], target["expr"]))
            assert found[panel["title"]], target["expr"]
            elsewhere = re.sub(
                r"\$\w+", lambda name: (VARIABLES | {"$profile": "other"})[name[0]], target["expr"]
            )
            assert bool(query(elsewhere)) == ("all profiles" in panel["title"]), elsewhere
    assert 0.4 < found["Hit rate"][0] < 0.6
    assert found["Breaks"][0] >= 1
    assert found["Unexplained breaks"] == [0]

    # The rules' own tests make up their series, so they cannot notice a metric that was renamed.
    [group] = yaml.safe_load(RULES.read_text())["groups"]
    for rule in group["rules"]:
        for selector in re.findall(r"(?:\w+:)?warmprefix_[\w:]+(?:\{.*?\})?", rule["expr"]):
            until(lambda selector=selector: query(selector))
    assert query("ALERTS") == []

    world.sql("ALTER TABLE sessions RENAME TO mislaid")
    assert world.http.get(f"/sessions/{session}").status_code == 503
    world.sql("ALTER TABLE mislaid RENAME TO sessions")
    until(lambda: query('ALERTS{alertname="WarmprefixStoreErrors", alertstate="firing"}'))
