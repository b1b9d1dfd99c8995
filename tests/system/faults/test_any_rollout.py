"""Whatever is edited, pushed, rolled out or taken back, the service does what `rollout_model.py` says."""

import inspect
import os
import random
import shutil
from dataclasses import dataclass
from itertools import count, islice

import pytest

from app.services.profiles.epochs import bucket_of
from tests.support.edits import EXPIRED, editions, push
from tests.support.world import ok
from tests.system.faults.rollout_model import Epoch, Profile, Session

STEPS = (30, 70, 100)
PLACES = (0, 30, 70)
"""A session is in both canaries, in the wider one, or in neither."""
STEP_TIME = 5
CROWD = 8
"""So many users on each side, all of one mind, convince the guard."""
SEEDS = (2566, 5276, 5888)
"""These sequences run by default. Between them, they must reach all of `ROWS`."""
LENGTH = 14
ROWS = {
    "a refresh for everyone",
    "a canary",
    "a wider canary",
    "a narrower canary",
    "another canary",
    "rollback of a canary",
    "rollback of the last full refresh",
    "an automatic step to 70%",
    "an automatic step to 100%",
    "an automatic rollback",
    "a note is taken back",
    "an edit waits behind a candidate",
    "a warming takes an epoch",
    "an epoch moves a session that was only warmed",
}

ARGUMENTS = {
    "here": (True, True, False),  # the replica whose folder is edited, or one that keeps the first files
    "mode": ("next_turn", "when_cold", "append", "new_sessions"),
    "live_mode": ("next_turn", "when_cold", "append"),
    "percent": STEPS,
    "place": PLACES,
    "edited": (True, True, False),
    "signed_in": (True, False),
    "pick": range(60),
}
ACTIONS = []


def action(weight, when=lambda self: True):
    """Let a sequence call this method, with arguments that are drawn from `ARGUMENTS` by their names."""

    def add(method):
        ACTIONS.append((method, weight, when))
        return method

    return add


def place_of(user, session=""):
    return max(place for place in PLACES if place * 100 <= bucket_of("default", user, session))


def users_at(place):
    return (user for number in count() if place_of(user := f"user-{number}") == place)


@dataclass
class Guarded:
    step: Epoch
    state: str = "running"
    tried: bool = False
    """Whether the candidate has taken a turn in this step."""


class Rollouts:
    """Does each action to a profile of the service and to the model, and compares the two."""

    def __init__(self, world, elsewhere, name, reached):
        self.world, self.elsewhere, self.name = world, elsewhere, name
        self.model, self.editions, self.versions, self.guarded = Profile(reached=reached), count(1), {}, []
        self.folder = self.source = self.last_read = 0
        self.pushed = False

    def run(self, draw, typing):
        """`draw` picks the actions, and `typing` the warmings between them."""
        self.begin(draw.choice(["auto", "refresh"]))
        for _ in range(LENGTH):
            methods, weights = zip(
                *[(each, weight) for each, weight, when in ACTIONS if when(self)], strict=True
            )
            [method] = draw.choices(methods, weights)
            names = list(inspect.signature(method).parameters)[1:]
            arguments = {name: draw.choice(ARGUMENTS[name]) for name in names}
            print(method.__name__, arguments)
            method(self, **arguments)
            self.maybe_warm(typing)
            self.check_stable_and_candidate()
            self.world.clock.advance(0.01)
        self.end()

    def begin(self, publish):
        self.auto = publish == "auto"
        self.world.profile(
            self.name,
            soul="Edition 0.",
            toml=f'publish = "{publish}"\ntoolsets = []\n[cache]\nmin_tokens = 0',
        )
        folder = f"profiles/{self.name}"
        shutil.copytree(self.world.home / folder, self.elsewhere.services.settings.home / folder)
        for place in PLACES:
            self.new_session(here=True, place=place, signed_in=True)

    def end(self):
        """Take a turn in each session as it is, and another once it is cold."""
        self.check_progress()
        for session in self.model.sessions:
            self.turn(True, session)
        if self.running:
            self.roll_back(True, self.running.step, "when_cold")
        self.pause(here=True)
        for session in self.model.sessions:
            self.turn(False, session)
        self.check_progress()
        for guarded in self.guarded:
            rollout = ok(self.world.http.get(f"/refresh/{guarded.step.number}"))["rollout"]
            assert rollout["state"] == guarded.state

    # The files

    @action(1)
    def edit(self):
        self.folder = next(self.editions)
        self.world.write("SOUL.md", f"Edition {self.folder}.", self.name)

    @action(0.4)
    def push(self, here):
        self.source, self.pushed = next(self.editions), True
        ok(push(self.replica(here), {"SOUL.md": f"Edition {self.source}."}, self.name))

    @action(1, when=lambda self: self.pushed)
    def use_folder(self):
        ok(self.world.http.post(f"/profiles/{self.name}/use-folder"))
        self.source, self.pushed = self.folder, False

    # The operator

    @action(3)
    def refresh(self, here, mode, percent, edited):
        if edited:
            self.change_the_files(here)
        self.roll_out(here, Epoch(self.files(here), mode, percent))

    @action(1)
    def refresh_by_name(self, here, mode, percent, pick):
        edition = sorted(self.versions)[pick % len(self.versions)]
        self.roll_out(here, Epoch(edition, mode, percent), version=self.versions[edition])

    @action(2, when=lambda self: self.model.candidate)
    def change_the_share(self, here, mode, percent):
        edition = self.model.candidate.edition
        self.roll_out(here, Epoch(edition, mode, percent), version=self.versions[edition])

    @action(1)
    def refresh_one_session(self, here, live_mode, pick):
        model, session, files = self.model, self.pick(pick), self.files(here)
        epoch = Epoch(
            model.published if files == self.last_read and not model.candidate else files, live_mode
        )
        model.refresh_one_session(epoch, session)
        self.check_reply(epoch, self.replica(here).refresh(session_id=session.id, mode=live_mode))

    @action(1, when=lambda self: self.model.candidate)
    def roll_back_canary(self, here, mode, pick):
        steps = self.model.candidate.steps
        self.roll_back(here, steps[pick % len(steps)], mode)

    @action(1, when=lambda self: self.model.full_refreshes)
    def roll_back_full_refresh(self, here, mode, pick):
        steps = self.model.full_refreshes[-1].steps
        self.roll_back(here, steps[pick % len(steps)], mode)

    @action(0.7, when=lambda self: self.model.epochs)
    def roll_back_any_epoch(self, here, mode, pick):
        self.roll_back(here, self.model.epochs[-1 - pick % len(self.model.epochs)], mode)

    # The guard

    @action(1, when=lambda self: not self.running)
    def start_steps(self, here, mode):
        self.change_the_files(here)
        guard = {"cost": None, "latency": None}
        step = Epoch(self.files(here), mode, STEPS[0])
        if self.roll_out(here, step, steps=STEPS, step_turns=1, step_time=STEP_TIME, guard=guard):
            self.guarded.append(Guarded(step))

    @action(5, when=lambda self: self.running)
    def a_step_goes_well(self, here):
        self.new_session(here, PLACES[0], signed_in=True)
        self.wait(here, STEP_TIME)

    @action(1, when=lambda self: self.running)
    def users_dislike_the_candidate(self, here):
        votes = [
            (self.open(here, place, user), score)
            for place, score in ((PLACES[0], -1), (PLACES[-1], 1))
            for user in islice(users_at(place), CROWD)
        ]
        for (session, turn), score in votes:
            path = f"/sessions/{session.id}/turns/{turn['id']}/feedback"
            ok(self.replica(here).http.post(path, json={"score": score}))
        self.review(here)
        self.read_folder(here)

        self.running.state = "rolled_back"
        self.check_recorded(self.model.roll_back_canary("next_turn"))
        self.model.reach("an automatic rollback", True)
        for (session, _), _ in votes[1:-1]:
            ok(self.world.http.delete(f"/sessions/{session.id}"), 204)
            self.model.sessions.remove(session)

    # Users and time

    @action(2)
    def new_session(self, here, place, signed_in):
        self.open(here, place, next(users_at(place)) if signed_in else None)

    @action(5)
    def turns(self, here, pick):
        for each in (pick, pick + 1):
            self.turn(here, self.pick(each))

    @action(0.5)
    def pause(self, here):
        for session in self.model.sessions:
            session.cold = True
        self.wait(here, EXPIRED)

    @action(0.15)
    def restart(self):
        self.world.restart()
        self.read_folder(here=True)

    # What the actions share

    @property
    def running(self):
        return next((each for each in self.guarded if each.state == "running"), None)

    def replica(self, here):
        return self.world if here else self.elsewhere

    def pick(self, pick):
        return self.model.sessions[pick % len(self.model.sessions)]

    def files(self, here):
        return self.folder if here and not self.pushed else self.source

    def change_the_files(self, here):
        self.edit() if here and not self.pushed else self.push(here)

    def read_folder(self, here):
        """With `publish = "auto"`, using the profile reads an edit. A candidate keeps it unpublished."""
        if self.auto and not self.pushed:
            self.source = self.files(here)
            if self.source != self.last_read and self.model.candidate:
                self.model.reach("an edit waits behind a candidate", True)
            elif self.source != self.last_read:
                self.model.publish(self.source)
            self.last_read = self.source

    def roll_out(self, here, epoch, **body):
        model = self.model
        body |= {"profile": self.name, "mode": epoch.mode} | (
            {} if "steps" in body else {"percent": epoch.percent}
        )
        response = self.replica(here).http.post("/refresh", json=body)
        if epoch.percent < 100 and model.stable(beside=epoch.edition) is None:
            self.check_refused(response, "stable_unknown")
            return False
        if epoch.edition == self.files(here):
            self.source = self.last_read = epoch.edition
        self.read_folder(here)
        if self.running:
            self.running.state = "superseded"
        model.canary(epoch) if epoch.percent < 100 else model.refresh_everyone(epoch)
        self.check_reply(epoch, ok(response))
        return True

    def roll_back(self, here, regretted, mode):
        model, path = self.model, f"/refresh/{regretted.number}/rollback"
        response = self.replica(here).http.post(path, json={"mode": mode})
        if model.candidate in regretted.steps:
            self.read_folder(here)
            epoch = model.roll_back_canary(mode)
        elif model.full_refreshes and (full := model.full_refreshes[-1]) in regretted.steps:
            before = full.previous
            if before is None:
                self.check_refused(response, "stable_unknown")
                before = min(model.answered - {full.edition})
                response = self.replica(here).http.post(
                    path, json={"mode": mode, "version": self.versions[before]}
                )
            self.read_folder(here)
            epoch = model.roll_back_full_refresh(mode, before)
        else:
            return self.check_refused(response, "already_rolled_back", "cannot_roll_back")
        for guarded in self.guarded:
            if guarded.state == "running" or (
                guarded.state == "complete" and guarded.step in regretted.steps
            ):
                guarded.state = "rolled_back"
        return self.check_reply(epoch, ok(response))

    def maybe_warm(self, draw):
        chance, here = draw.random(), draw.choice(ARGUMENTS["here"])
        if chance < 0.1:
            self.open(here, place := draw.choice(PLACES), next(users_at(place)), self.warm)
        elif chance < 0.5:
            self.warm(here, self.pick(draw.choice(ARGUMENTS["pick"])))

    def wait(self, here, seconds):
        """Let time pass, so that a step in which the candidate has taken a turn is over."""
        self.world.clock.advance(seconds)
        self.review(here)
        if (guarded := self.running) and guarded.tried:
            self.read_folder(here)
            last = guarded.step
            guarded.step = step = Epoch(last.edition, last.mode, STEPS[STEPS.index(last.percent) + 1])
            guarded.tried, guarded.state = False, "running" if step.percent < 100 else "complete"
            self.model.canary(step) if step.percent < 100 else self.model.refresh_everyone(step)
            self.check_recorded(step)
            self.model.reach(f"an automatic step to {step.percent}%", step.moved)

    def review(self, here):
        self.replica(here).run(self.replica(here).services.guarded.review())

    def open(self, here, place, user, first=None):
        """Start a session at this place, with one turn or with another `first` request."""
        replica = self.replica(here)
        while place_of(user, id := replica.session(profile=self.name, user=user)) != place and user is None:
            ok(replica.http.delete(f"/sessions/{id}"), 204)
        self.read_folder(here)
        edition = self.model.first_edition(place)
        self.model.sessions.append(session := Session(id, place, edition, edition, cold=True, answered=False))
        return session, (first or self.turn)(here, session)

    def cross(self, here, session, notes):
        """Take the model through the boundary of a turn or a warming."""
        self.model.reach(
            "an epoch moves a session that was only warmed", session.due and not session.answered
        )
        if not session.answered and (session.cold or not session.is_urgent()):
            self.read_folder(here)
            first = self.model.first_edition(session.place) if session.alone is None else session.alone
            if session.cold or first != session.prompt:
                session.start_again(first)
        session.rebuilt |= session.take_turn(notes)

    def warm(self, here, session):
        prompt = session.prompt if session.answered or session.warmed else None
        needed = session.cold or session.will_rebuild()
        answer = self.replica(here).warm(session.id)
        print("warm", self.model.sessions.index(session), answer["reason"])
        if answer["reason"] == "too_soon":
            assert session.warmed and needed
            return
        if needed:
            self.cross(here, session, notes=False)
            self.model.reach("a warming takes an epoch", session.rebuilt)
            session.warmed = True
        if answer["warmed"]:
            assert needed and editions(self.world.last)[0] == session.prompt
            self.check_verdict(session, prompt, answer["cache"], "warm")
        else:
            assert (answer["reason"], session.prompt) == ("already_warm", prompt)

    def check_verdict(self, session, prompt, cache, purpose):
        """A first prompt that is dropped is no break to the ledger."""
        changed = prompt not in (None, session.prompt)
        self.world.expect_break(
            "another edition", int(changed), purpose=purpose, counted=cache["prefix"] != "new"
        )
        assert cache["prefix"] == "new" or (cache["prefix"] == "changed") == changed
        assert cache["rebuilt"] == session.rebuilt
        session.rebuilt = False

    def turn(self, here, session):
        prompt, begins = session.prompt, not session.answered
        self.cross(here, session, notes=True)
        if begins:
            self.model.answered.add(session.told if session.began_on is None else session.began_on)
        session.answered, session.warmed = True, False
        turn = self.replica(here).turn(session.id, "Go on")
        self.check_verdict(session, prompt, turn["cache"], "turn")
        assert editions(self.world.last) == (session.prompt, session.told)
        assert self.versions.setdefault(session.told, turn["version"]) == turn["version"]
        if self.running and self.running.step.edition == session.told:
            self.running.tried = True
        return turn

    def check_stable_and_candidate(self):
        """Read this profile's entry of `GET /profiles` alone, since the route would publish an edit."""
        shown = self.elsewhere.run(self.elsewhere.services.refreshes.catalogue.profile(self.name))
        assert shown.stable_version == self.versions.get(self.model.stable(beside=self.source))
        if (epoch := self.model.candidate) is None:
            assert shown.candidate is None
        else:
            version = self.versions[epoch.edition]
            assert dict(shown.candidate) == {
                "version": version,
                "percent": epoch.percent,
                "epoch": epoch.number,
            }

    def check_refused(self, response, *codes):
        assert ok(response, 409)["code"] in codes

    def check_reply(self, epoch, reply):
        epoch.number = reply["epoch"]
        assert self.versions.setdefault(epoch.edition, reply["version"]) == reply["version"]
        assert (reply["mode"], reply["percent"], reply["sessions"]) == (
            epoch.mode,
            epoch.percent,
            epoch.moved,
        )
        if epoch.steps:
            assert reply["previous_version"] == self.versions.get(epoch.previous)

    def check_recorded(self, epoch):
        self.check_reply(epoch, self.listed_epochs(limit=1)[0])

    def check_progress(self):
        for epoch, shown in zip(reversed(self.model.epochs), self.listed_epochs(), strict=True):
            assert (shown["epoch"], shown["applied"]) == (epoch.number, epoch.applied)
            assert shown["pending"] == self.model.pending(epoch)

    def listed_epochs(self, limit=100):
        return ok(self.world.http.get("/refresh", params={"profile": self.name, "limit": limit}))["data"]


@pytest.mark.store
def test_each_session_has_the_text_that_it_must(world, tmp_path, monkeypatch):
    """SEQUENCES=500 tries that many new ones. A failure prints its seed and its actions."""
    monkeypatch.setattr("app.services.refresh.guarded.watch._POLL_SECONDS", 3600)
    elsewhere, reached = world.replica(home=tmp_path / "other"), set()
    fresh = random.sample(range(10**9), int(os.environ.get("SEQUENCES", 0)))
    for seed in (*SEEDS, *fresh):
        print("seed", seed)
        Rollouts(world, elsewhere, f"p{seed}", reached).run(random.Random(seed), random.Random(~seed))
    assert reached == ROWS
