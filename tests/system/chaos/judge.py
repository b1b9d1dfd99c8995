"""Compares what clients were told, what the database holds and what the provider received."""

import re
from collections import Counter, defaultdict
from contextlib import closing

from sqlalchemy import create_engine

from tests.support.parity import divergence

_MESSAGE = re.compile(rb"(?:Message|Reply) \d+\.")


class Judge:
    def __init__(self, database_url, acknowledged, transcripts, requests):
        self.figures = {}
        self.violations = []
        self._acknowledged = acknowledged
        self._transcripts = transcripts
        self._answers = {request.response_id: request for request in requests if request.answered}
        engine = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
        with closing(engine.connect()) as connection:
            rows = connection.exec_driver_sql
            self._turns = rows("SELECT id, status, error FROM turns").all()
            self._holds = rows("SELECT session_id FROM holds").all()
            self._fenced = rows("SELECT id FROM sessions WHERE fence <> 0").all()
            self._calls = rows("SELECT session_id, response_id, prefix, cause FROM calls ORDER BY id").all()
        engine.dispose()

    def weigh(self):
        self._nothing_lost_or_doubled()
        self._nothing_stuck()
        self._breaks_agree()

    def _none(self, what, found):
        self.figures[what] = len(found)
        if found:
            self.violations.append(f"{what}: {sorted(found, key=str)[:5]}")

    def _nothing_lost_or_doubled(self):
        told = set(self._acknowledged)
        stored = Counter(
            (session_id, said["text"], reply["text"])
            for session_id, messages in self._transcripts.items()
            for said, reply in zip(messages[::2], messages[1::2], strict=True)
        )
        completed = {turn.id for turn in self._turns if turn.status == "completed"}
        texts = Counter(text for _, text, _ in stored.elements())
        answers = Counter(turn.text for turn in told)
        self.figures["turns acknowledged"] = len(answers)
        self._none(
            "lost",
            [t for t in told if (t.session_id, t.text, t.reply) not in stored or t.turn_id not in completed],
        )
        self._none("doubled", [text for text in texts | answers if max(texts[text], answers[text]) > 1])
        self._none("completed but never acknowledged", completed - {turn.turn_id for turn in told})

        last = {call.session_id: self._answers.get(call.response_id) for call in self._calls}
        self._none(
            "transcripts that differ from the last request",
            [
                session_id
                for session_id, messages in self._transcripts.items()
                if not last.get(session_id)
                or _MESSAGE.findall(last[session_id].body)
                != [line["text"].encode() for line in messages[:-1]]
            ],
        )

    def _nothing_stuck(self):
        unfinished = [turn.id for turn in self._turns if turn.status in ("queued", "running")]
        self.figures["turns failed by a lost lease"] = sum(
            "lease_lost" in (t.error or "") for t in self._turns
        )
        self._none("stuck", [*unfinished, *self._holds, *self._fenced])

    def _breaks_agree(self):
        """In the simulator's record, a break is a request that changed, or reused less than was cached."""
        calls = self._calls
        self._none("committed but never answered", [c for c in calls if c.response_id not in self._answers])
        changed, missed, previous = set(), set(), defaultdict(lambda: None)
        for call in calls:
            earlier, request = previous[call.session_id], self._answers.get(call.response_id)
            previous[call.session_id] = request
            if earlier and request and divergence(earlier, request):
                changed.add(call.response_id)
            elif earlier and request and request.cached_tokens < earlier.input_tokens:
                missed.add(call.response_id)
        counted = {call.response_id for call in calls if call.cause}
        called_changed = {call.response_id for call in calls if call.prefix == "changed"}
        self.figures["calls committed"] = len(calls)
        self.figures["calls answered but not committed"] = len(self._answers) - len(calls)
        self.figures["breaks in the database"] = len(counted)
        self.figures["breaks in the simulator's record"] = len(changed | missed)
        self.figures["causes"] = dict(Counter(call.cause for call in calls if call.cause))
        self._none("breaks that differ", (counted ^ (changed | missed)) | (called_changed ^ changed))
        self._none("unexplained", [call for call in calls if call.cause == "unexplained"])
