"""What a rollout must do, as a model that shares no code with the service. A version is an edition's number.

    Action                             Stable           Candidate        Who moves
    A refresh for everyone             the new version  none             All
    A canary, or its next step         stays            the new version  That share
    Another canary                     stays            is replaced      The new share; the old candidate's
                                                                         other sessions return to stable
    Rollback of a canary               stays            none             Those that have, or are due, it
    Rollback of the last full refresh  the one before   none             Those that have, or are due, it

The service works out a session's version at its next turn. The model tells each session at once.
"""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Epoch:
    edition: int
    mode: str
    percent: int = 100
    number: int = 0
    """The service's number for it."""
    previous: int | None = None
    """What was stable before it."""
    steps: list = field(default_factory=list)
    """The epochs that one rollback takes back with it: a candidate's steps, up to 100%."""
    plain: bool = True
    """Whether it is no rollback and leaves the canary as it is. It then rebuilds an up-to-date prompt too."""
    moved: int = 0
    applied: int = 0


@dataclass
class Move:
    epoch: Epoch
    edition: int
    returns: bool = False
    """Whether it takes the session off an edition that is withdrawn."""
    told: bool = False


@dataclass(eq=False)
class Session:
    id: str
    place: int
    """It is in every share of more than this percentage."""
    prompt: int
    told: int
    """The edition that the model knows of, by its prompt or by a note."""
    due: list = field(default_factory=list)
    """The moves that its prompt has yet to make."""
    cold: bool = False
    rebuilt: bool = False
    """Whether its prompt has been rebuilt, and no call has reported that yet."""
    answered: bool = True
    """False while it has only the first prompt that a warming built, which is dropped once it is stale."""
    alone: int | None = None
    """The edition that it was refreshed to alone, which a first prompt gets until it is overruled."""
    began_on: int | None = None
    """The edition that it had before it was first refreshed alone."""
    warmed: bool = False
    """Whether it has been warmed since its last turn, so that it may have to wait for the next warming."""

    def has(self, editions):
        return self.prompt in editions or self.told in editions

    def redirect(self, withdrawn, stable):
        """Send it to stable if it was to return to an edition that has been withdrawn in its turn."""
        for move in self.due:
            if move.returns and move.edition in withdrawn:
                move.edition = stable

    def take_turn(self, notes=True):
        """Make the moves that are due, as their modes say, and return whether the prompt is rebuilt.

        A warming takes no `notes`, since it adds nothing to the history.
        """
        if not self.due:
            self.cold = False
            return False
        there, rebuilds = self.is_there(), self.will_rebuild()
        if there or rebuilds or (notes and any(m.epoch.mode == "append" and not m.told for m in self.due)):
            self.told = self.due[-1].edition
            for epoch in self.awaited():
                epoch.applied += 1
            for move in self.due:
                move.told = True
        if there or rebuilds:
            self.prompt, self.due = self.told, []
        self.cold = False
        return rebuilds

    def is_there(self):
        return self.prompt == self.told == self.due[-1].edition and not any(m.epoch.plain for m in self.due)

    def is_urgent(self):
        return any(move.epoch.mode == "next_turn" for move in self.due)

    def will_rebuild(self):
        return bool(self.due) and (self.cold or self.is_urgent()) and not self.is_there()

    def start_again(self, edition):
        """Replace a first prompt that is cold or out of date with the one that a new session would get."""
        for epoch in self.awaited():
            epoch.applied += 1
        self.prompt, self.told, self.due = edition, edition, []

    def awaited(self):
        """Return the epochs that count it as pending, because no later one has sent it elsewhere."""
        return {
            move.epoch
            for index, move in enumerate(self.due)
            if not move.told and all(later.edition == move.edition for later in self.due[index:])
        }


@dataclass
class Profile:
    published: int = 0
    """What a new session gets outside a canary's share."""
    candidate: Epoch | None = None
    full_refreshes: list = field(default_factory=list)
    """Those that changed the stable version and have not been rolled back."""
    recorded_stable: int | None = None
    answered: set = field(default_factory=set)
    """The editions on which sessions began. A trial in one session does not make stable unknown."""
    sessions: list = field(default_factory=list)
    epochs: list = field(default_factory=list)
    reached: set = field(default_factory=set)
    """The rows of the table, and the rarer cases, that have had an effect."""

    def refresh_everyone(self, epoch):
        old = self.record(epoch, stable=epoch.edition, candidate=None)
        if epoch.edition != epoch.previous:
            self.full_refreshes.append(epoch)
        self.withdraw(epoch, old - {epoch.edition}, self.sessions)
        self.move(epoch, self.sessions)
        self.reach("a refresh for everyone", epoch.moved)

    def canary(self, epoch):
        """Start a canary, take its next step, or replace it."""
        stable = self.stable(beside=epoch.edition)
        old = self.record(epoch, stable=stable, candidate=epoch if epoch.edition != stable else None)
        share = [session for session in self.sessions if session.place < epoch.percent]
        others = [session for session in self.sessions if session not in share]
        self.withdraw(epoch, old - {epoch.edition}, share)
        for session in share:
            session.redirect({epoch.edition}, stable)
        returning = self.withdraw(epoch, (old | {epoch.edition}) - {stable}, others)
        self.move(epoch, share)
        epoch.moved += returning
        if old - {epoch.edition}:
            self.reach("another canary", returning)
        elif old:
            self.reach("a wider canary", epoch.moved and epoch.percent > epoch.steps[-2].percent)
            self.reach("a narrower canary", returning and epoch.percent < epoch.steps[-2].percent)
        else:
            self.reach("a canary", epoch.moved)

    def roll_back_canary(self, mode):
        epoch = Epoch(self.stable(), mode, self.candidate.percent)
        old = self.record(epoch, stable=self.stable(), candidate=None)
        epoch.moved = self.withdraw(epoch, old, self.sessions)
        self.reach("rollback of a canary", epoch.moved)
        return epoch

    def roll_back_full_refresh(self, mode, before):
        regretted, epoch = self.full_refreshes.pop(), Epoch(before, mode, plain=False)
        old = self.record(epoch, stable=before, candidate=None)
        epoch.moved = self.withdraw(epoch, (old | {regretted.edition}) - {before}, self.sessions)
        self.reach("rollback of the last full refresh", epoch.moved)
        return epoch

    def refresh_one_session(self, epoch, session):
        session.alone = epoch.edition
        session.began_on = session.told if session.began_on is None else session.began_on
        self.epochs.append(epoch)
        self.move(epoch, [session])

    def stable(self, beside=None):
        """Until one is recorded, it is the one other edition that has answered turns. None means unknown."""
        if self.recorded_stable is not None:
            return self.recorded_stable
        others = self.answered - {beside} or self.answered or {self.published}
        return min(others) if len(others) == 1 else None

    def publish(self, edition, percent=100):
        self.published = edition
        for session in self.sessions:
            if session.place < percent:
                session.alone = None

    def first_edition(self, place):
        return self.candidate.edition if self.candidate and place < self.candidate.percent else self.published

    def pending(self, epoch):
        return sum(epoch in session.awaited() for session in self.sessions)

    def reach(self, row, moved):
        if moved:
            self.reached.add(row)

    def record(self, epoch, *, stable, candidate):
        """Fill in the table's two columns, and return the old candidate's edition as a set of one or none."""
        old, epoch.previous = self.candidate, self.stable(beside=epoch.edition)
        if old and old.edition == epoch.edition:
            epoch.steps = old.steps
        before, after = (each and (each.edition, each.percent) for each in (old, candidate))
        epoch.plain = epoch.plain and before == after
        epoch.steps.append(epoch)
        self.epochs.append(epoch)
        self.recorded_stable = stable
        self.publish(stable, epoch.percent)
        self.candidate = candidate
        return {old.edition} if old else set()

    def move(self, epoch, sessions):
        if epoch.mode != "new_sessions":
            epoch.moved = len(sessions)
            for session in sessions:
                session.due.append(Move(epoch, epoch.edition))

    def withdraw(self, epoch, editions, sessions):
        """Call off the moves to these editions, return those that have one to stable, and count them."""
        holders = [session for session in sessions if session.has(editions) and epoch.mode != "new_sessions"]
        for session in sessions:
            session.alone = None if session.alone in editions else session.alone
            session.due = [m for m in session.due if m.edition not in editions or m.returns or m.told]
            session.redirect(editions, self.stable())
        for session in holders:
            session.due.append(Move(epoch, self.stable(), returns=True))
            self.reach("a note is taken back", session.prompt not in editions)
        return len(holders)
