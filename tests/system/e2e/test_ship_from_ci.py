"""The guide "Ship a prompt from CI", run as written against two replicas that share only PostgreSQL."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx

from app.services.profiles.epochs import bucket
from app.simulator import Fault, Reply, Simulator
from tests.support.process import ROOT, ServiceProcess
from tests.support.servers import Server
from tests.support.world import SOUL, ok

GUIDE = (ROOT / "docs/guides/ci.md").read_text()
OLD, BAD, GOOD = "Refunds take 5 days.", "Refunds take no time at all.", "Refunds take 10 days."
KEYS = {"admin_keys": "ci:admin-secret", "api_keys": "web:tenant-secret"}


class Job:
    """Has a checkout, an address and a key, and nothing else of the service's."""

    def __init__(self, checkout):
        self.checkout = checkout
        (checkout / "support").mkdir(parents=True)
        (checkout / "bin").mkdir()
        (command := checkout / "bin/warmprefix").write_text(
            f'#!/bin/sh\nexec "{sys.executable}" -m app "$@"\n'
        )
        command.chmod(0o755)

    def commit(self, rule):
        (self.checkout / "support/SOUL.md").write_text(SOUL + rule)

    def run(self, heading, replica, block=0, status=0):
        section = GUIDE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
        environment = {
            "PATH": f"{self.checkout / 'bin'}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "URL": replica.url,
            "WARMPREFIX_KEY": "admin-secret",
        }
        script = re.findall(r"```sh\n(.*?)```", section, re.S)[block]
        ran = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=self.checkout,
            env=environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (ran.returncode, ran.stderr) == (status, ""), ran.stdout
        return ran.stdout


class Users:
    """Five sessions in the first fifth and five outside it, whose turns alternate between the replicas."""

    def __init__(self, http, replicas, simulator):
        self._http, self._urls, self._simulator = http, [replica.url for replica in replicas], simulator
        self.cohort, self.others = [], []
        while min(len(self.cohort), len(self.others)) < 5:
            session = ok(self._post("/sessions", {"profile": "support"}), 201)["id"]
            (self.cohort if bucket(session) < 2000 else self.others).append(session)
        del self.cohort[5:], self.others[5:]

    def talk(self, sessions):
        """Each rule that the provider saw, with the status that the user got and the cause of any break."""
        found = set()
        for session in sessions:
            response = self._post(f"/sessions/{session}/turns", {"input": "Where is my refund?"})
            [rule] = [rule for rule in (OLD, BAD, GOOD) if rule in self._simulator.requests[-1].system_text]
            found.add((rule, response.status_code, response.json().get("cache", {}).get("cause")))
        return found

    def _post(self, path, body):
        self._urls.reverse()
        return self._http.post(self._urls[0] + path, json=body)


def test_a_failing_canary_is_judged_and_taken_back_and_a_good_version_reaches_everyone(
    loop, postgres, tmp_path
):
    simulator = Simulator()
    simulator.responder = lambda request: Fault(400) if BAD in request.system_text else Reply("Soon.")
    provider = Server(loop, simulator.app)
    folder = Path(tmp_path, "one/profiles/support")
    folder.mkdir(parents=True)
    (folder / "SOUL.md").write_text(SOUL + OLD)
    (folder / "profile.toml").write_text(
        f'model = "claude-sonnet-5-5"\n[provider]\nkind = "anthropic"\nbase_url = "{provider.url}"\n'
    )
    settings, job = {"database_url": postgres.new_database(), **KEYS}, Job(tmp_path / "checkout")
    http = httpx.Client(headers={"authorization": "Bearer tenant-secret"}, timeout=60, trust_env=False)
    try:
        with (
            closing(http),
            ServiceProcess(tmp_path / "one", tmp_path / "one.log", **settings) as one,
            ServiceProcess(tmp_path / "two", tmp_path / "two.log", **settings) as two,
        ):
            users = Users(http, (one, two), simulator)
            everyone = users.cohort + users.others
            assert users.talk(everyone) == {(OLD, 200, None)}

            job.commit(BAD)
            assert f"\n-{OLD}\n+{BAD}\n" in job.run("Push the files", two)
            assert users.talk(everyone) == {(OLD, 200, None)}

            job.run("Start a canary", one)
            canary = json.loads((job.checkout / "canary.json").read_text())
            assert {(rule, status >= 400) for rule, status, _ in users.talk(users.cohort)} == {(BAD, True)}
            assert users.talk(users.others) == {(OLD, 200, None)}

            table = job.run("Judge it", two)
            assert re.search(rf"^{canary['version']} +5 +5 +5 \(100%\) ", table, re.M), table
            assert re.search(rf"^{canary['previous_version']} +5 +5 +0 \(0%\) ", table, re.M), table
            assert job.run("Judge it", one, block=1, status=1) == "false\n"

            job.run("Roll back", two)
            one.kill()
            one.start()  # with its first files, and `publish = "auto"`
            assert users.talk(everyone) == {(OLD, 200, None)}

            job.commit(GOOD)
            job.run("Push the files", one)
            job.run("Start a canary", two)
            assert users.talk(users.cohort) == {(GOOD, 200, "system_prompt_rebuild")}
            assert users.talk(users.others) == {(OLD, 200, None)}
            assert job.run("Judge it", one, block=1) == "true\n"

            job.run("Ship the better version", one)
            assert users.talk(users.cohort) == {(GOOD, 200, None)}
            assert users.talk(users.others) == {(GOOD, 200, "system_prompt_rebuild")}
            newcomers = Users(http, (one, two), simulator)
            assert newcomers.talk(newcomers.cohort + newcomers.others) == {(GOOD, 200, None)}
            assert [
                line for replica in (one, two) for line in replica.records if line["level"] == "ERROR"
            ] == []
    finally:
        provider.stop()
