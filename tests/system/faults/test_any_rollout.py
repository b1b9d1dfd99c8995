"""Whatever is edited, pushed, rolled out or taken back, each session has the text that a small model says."""

import os
import re
import shutil
from dataclasses import dataclass, field
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from app.services.profiles.epochs import bucket
from tests.support.edits import EXPIRED, push
from tests.support.world import ok

modes = st.sampled_from(["next_turn", "when_cold", "append", "new_sessions"])
picks = st.integers(0, 7)
here = st.booleans()
"""Whether a request goes to the replica whose folder is edited, or to one that keeps the first files."""


@dataclass
class Epoch:
    number: int
    edition: int
    mode: str
    percent: int
    session: str | None
    got: set = field(default_factory=set)

    def covers(self, session):
        return self.session in (None, session) and bucket(session) < self.percent * 100


@dataclass
class Session:
    id: str
    prompt: int
    told: int
    """The edition that the model knows of, by its prompt or by a note."""
    applied: int
    known: int
    """How many epochs the prompt reflects, and how many the model knows of."""
    cold: bool = False


class Rollouts(RuleBasedStateMachine):
    def __init__(self, world, elsewhere, name):
        super().__init__()
        self.world, self.elsewhere, self.name = world, elsewhere, name
        self.editions = count(1)
        self.folder = self.source = self.default = self.last_read = 0
        self.pushed, self.trials, self.default_since = False, set(), 0
        self.epochs, self.sessions, self.had, self.versions = [], [], {0}, {}

    @initialize(publish=st.sampled_from(["auto", "refresh"]))
    def begin(self, publish):
        self.auto = publish == "auto"
        self.world.profile(self.name, soul="Edition 0.", toml=f'publish = "{publish}"')
        folder = f"profiles/{self.name}"
        shutil.copytree(self.world.home / folder, self.elsewhere.services.settings.home / folder)
        for _ in range(3):
            self.new_session(here=True)

    @rule(seen=st.booleans())
    def edit(self, seen):
        self.folder = next(self.editions)
        self.world.write("SOUL.md", f"Edition {self.folder}.", self.name)
        if seen:
            ok(self.world.http.get(f"/profiles/{self.name}/versions"))
            self.publish_edits(here=True)

    @rule(here=here)
    def push(self, here):
        self.source, self.pushed = next(self.editions), True
        ok(push(self.replica(here), {"SOUL.md": f"Edition {self.source}."}, self.name))

    @precondition(lambda self: self.pushed)
    @rule()
    def use_folder(self):
        ok(self.world.http.post(f"/profiles/{self.name}/use-folder"))
        self.source, self.pushed = self.folder, False

    @rule(here=here, mode=modes, percent=st.sampled_from([100, 100, 30, 70]), edited=st.booleans())
    def refresh(self, here, mode, percent, edited):
        if edited:
            self.push(here) if self.pushed else self.edit(seen=False)
        self.source = self.files(here)
        self.roll_out(here, self.source, mode, 100 if self.auto and not self.pushed else percent)

    @rule(here=here, mode=st.sampled_from(["next_turn", "append"]), pick=picks)
    def refresh_one_session(self, here, mode, pick):
        files = self.files(here)
        withdrawn = files == self.last_read and files not in self.trials
        self.roll_out(here, self.default if withdrawn else files, mode, session=self.pick(pick).id)

    @rule(here=here, mode=modes, pick=picks)
    def roll_back(self, here, mode, pick):
        edition = sorted(self.versions)[pick % len(self.versions)]
        self.publish_edits(here)
        self.roll_out(here, edition, mode, version=self.versions[edition])

    @rule(here=here)
    def new_session(self, here):
        session = self.replica(here).session(profile=self.name)
        self.publish_edits(here)
        covering = [epoch for epoch in self.epochs[self.default_since :] if epoch.covers(session)]
        edition = covering[-1].edition if covering else self.default
        self.sessions.append(Session(session, edition, edition, len(self.epochs), len(self.epochs)))
        self.speak(here, self.sessions[-1])

    @rule(here=here, first=picks, second=picks)
    def turns(self, here, first, second):
        for pick in (first, second):
            self.turn(here, self.pick(pick))

    @rule()
    def pause(self):
        self.world.clock.advance(EXPIRED)
        for session in self.sessions:
            session.cold = True

    @rule()
    def restart(self):
        self.world.restart()
        self.publish_edits(here=True)

    def teardown(self):
        """Every sequence ends with a draft, its correction, and a new session where the folder is stale."""
        self.edit(seen=True)
        self.refresh(here=True, mode="when_cold", percent=100, edited=True)
        self.new_session(here=False)
        for session in self.sessions:
            self.turn(False, session)
        listed = ok(self.world.http.get("/refresh", params={"profile": self.name, "limit": 100}))["data"]
        assert {each["epoch"]: each["applied"] for each in listed} == {
            e.number: len(e.got) for e in self.epochs
        }
        for home in (self.world.home, self.elsewhere.services.settings.home):
            shutil.rmtree(home / "profiles" / self.name, ignore_errors=True)

    def replica(self, here):
        return self.world if here else self.elsewhere

    def pick(self, pick):
        return self.sessions[pick % len(self.sessions)]

    def files(self, here):
        return self.folder if here and not self.pushed else self.source

    def publish_edits(self, here):
        if self.auto and not self.pushed:
            self.source = self.files(here)
            if self.source != self.last_read:
                self.default = self.last_read = self.source
                self.trials, self.default_since = set(), len(self.epochs)

    def roll_out(self, here, edition, mode, percent=100, session=None, version=None):
        files = self.files(here)
        report = self.replica(here).refresh(
            profile=self.name, mode=mode, percent=percent, session_id=session, version=version
        )
        assert self.versions.setdefault(edition, report["version"]) == report["version"]
        assert report["previous_version"] in [self.versions[each] for each in self.had]
        self.had.add(edition)
        self.epochs.append(Epoch(report["epoch"], edition, mode, percent, session))
        if session is None and percent == 100:
            self.last_read = files if files in (edition, *self.trials) else self.last_read
            self.default, self.trials, self.default_since = edition, set(), len(self.epochs)
        elif edition != self.default:
            self.trials.add(edition)

    def turn(self, here, session):
        def since(start):
            return [e for e in self.epochs[start:] if e.covers(session.id) and e.mode != "new_sessions"]

        pending, news = since(session.applied), since(session.known)
        rebuilds = pending and (session.cold or any(epoch.mode == "next_turn" for epoch in pending))
        if rebuilds:
            self.world.expect_break("another edition", int(session.prompt != pending[-1].edition))
            session.prompt, session.applied = pending[-1].edition, len(self.epochs)
        if rebuilds or any(epoch.mode == "append" for epoch in news):
            session.told, session.known = pending[-1].edition, len(self.epochs)
            while news and news[-1].edition == session.told:
                news.pop().got.add(session.id)
        self.speak(here, session)

    def speak(self, here, session):
        turn, request = self.replica(here).turn(session.id, "Go on"), self.world.last
        session.cold = False
        noted = re.findall(rb"now apply:\\n> Edition (\d+)\.", request.body)
        assert request.system_text.startswith(f"Edition {session.prompt}.")
        assert (int(noted[-1]) if noted else session.prompt) == session.told
        assert self.versions.setdefault(session.told, turn["version"]) == turn["version"]
        self.had.add(session.told)


@pytest.mark.store
def test_each_session_has_the_text_that_it_must(world, tmp_path):
    """SEQUENCES=500 tries that many, and new ones each time."""
    elsewhere, names, wanted = world.replica(home=tmp_path / "other"), count(), os.environ.get("SEQUENCES")
    bounds = settings(
        max_examples=int(wanted or 6),
        stateful_step_count=20,
        derandomize=not wanted,
        database=None,
        phases=[Phase.generate],
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Rollouts(world, elsewhere, f"p{next(names)}"), settings=bounds)
