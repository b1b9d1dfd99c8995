"""The guide "Ship a prompt from CI", run as written against two replicas that share only PostgreSQL."""

import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx

from app.simulator import Fault, Reply, Simulator
from tests.support.process import ROOT, ServiceProcess
from tests.support.servers import Server
from tests.support.shares import users_in
from tests.support.world import SOUL, ok

GUIDE = (ROOT / "docs/guides/ci.md").read_text()
RULES = OLD, BROKEN, SLY, GOOD = [f"Refunds take {days} days." for days in (5, 0, 7, 10)]
"""`BROKEN` fails every call. `SLY` passes a rehearsal, and fails on real turns."""
KEYS = {"admin_keys": "ci:admin-secret", "api_keys": "web:tenant-secret"}


class Job:
    """Has a checkout, an address and a key, and nothing else of the service's."""

    def __init__(self, checkout):
        self.checkout = checkout
        (checkout / "support").mkdir(parents=True)
        (checkout / "bin").mkdir()
        short = '[ "$1" = refresh ] && set -- "$@" --step-turns 4 --step-time 0 --guard latency=off'
        (command := checkout / "bin/warmprefix").write_text(
            f'#!/bin/sh\n{short}\nexec "{sys.executable}" -m app "$@"\n'
        )
        command.chmod(0o755)

    def commit(self, rule):
        (self.checkout / "support/SOUL.md").write_text(SOUL + rule)

    def run(self, block, replica, meanwhile=lambda line: None):
        """Run one of the guide's blocks, and return its status and log. `meanwhile` gets each line."""
        environment = {
            "PATH": f"{self.checkout / 'bin'}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "URL": replica.url,
            "WARMPREFIX_KEY": "admin-secret",
        }
        script, log = re.findall(r"```sh\n(.*?)```", GUIDE, re.S)[block], ""
        with subprocess.Popen(
            ["timeout", "180", "bash", "-euo", "pipefail", "-c", script],
            cwd=self.checkout,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as job:
            try:
                for line in job.stdout:
                    log += line
                    meanwhile(line)
            except BaseException:
                job.terminate()
                raise
        return job.returncode, log


class Users:
    """Users in the first step, in the second and in neither, whose turns alternate between the replicas."""

    def __init__(self, http, replicas, simulator):
        self._http, self._urls, self._simulator = http, [replica.url for replica in replicas], simulator
        self.first, self.second, self.rest = (
            [self._session(user) for user in users_in(*share, "web")]
            for share in ((0, 5, 12), (5, 25, 2), (25, 100, 12))
        )
        self.all = self.first + self.second + self.rest

    def talk(self, sessions):
        """Return the rules that the provider saw in a turn of each session."""
        found = set()
        for session in sessions:
            self._post(f"/sessions/{session}/turns", {"input": "Where is my refund?"})
            found |= {rule for rule in RULES if rule in self._simulator.requests[-1].system_text}
        return found

    def _session(self, user):
        return ok(self._post("/sessions", {"profile": "support", "user": user}), 201)["id"]

    def _post(self, path, body):
        self._urls.reverse()
        return self._http.post(self._urls[0] + path, json=body)


def answer(request):
    if request.purpose == "judge":
        return Reply("VERDICT: TIE")
    fails = BROKEN in request.system_text or (SLY in request.system_text and request.purpose == "turn")
    return Fault(400) if fails else Reply("Soon.")


def test_bad_versions_are_stopped_and_a_good_one_reaches_everyone_through_a_restart(loop, postgres, tmp_path):
    simulator = Simulator()
    simulator.responder = answer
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
            assert users.talk(users.all) == {OLD}

            job.commit(BROKEN)
            status, log = job.run(0, two)
            assert (status, "fails more often" in log, "Recorded epoch" in log) == (1, True, False), log

            def first_step(line):
                if "Started at 5%" in line:
                    assert users.talk(users.second + users.rest) == {OLD}
                    assert SLY in users.talk(users.first)

            job.commit(SLY)
            status, log = job.run(0, one, first_step)
            assert (status, "was rolled back at 5%" in log) == (1, True), log
            assert users.talk(users.all) == {OLD}

            def both_steps(line):
                if "Started at 5%" in line:
                    one.kill()
                    one.start()  # with its first files, and `publish = "auto"`
                    assert users.talk(users.second + users.rest[:2]) == {OLD}
                    assert users.talk(users.first[:4]) == {GOOD}
                elif "Widened to 25%" in line:
                    assert users.talk(users.rest[:2]) == {OLD}
                    assert users.talk(users.second + users.first[:2]) == {GOOD}

            job.commit(GOOD)
            status, log = job.run(0, one, both_steps)
            assert (status, "Completed at 100%" in log) == (0, True), log
            assert users.talk(users.rest) == {GOOD}

            assert job.run(1, two)[0] == 0
            assert users.talk(users.all) == {OLD}
            assert [
                line for replica in (one, two) for line in replica.records if line["level"] == "ERROR"
            ] == []
    finally:
        provider.stop()
