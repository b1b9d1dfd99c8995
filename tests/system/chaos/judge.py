"""Compares what clients were told, what the database holds and what the provider received."""

import json
import re
from collections import Counter, defaultdict
from contextlib import closing

from sqlalchemy import create_engine

from tests.support.parity import divergence, has_warmed
from tests.system.chaos.provider import mentioned

_SAID = re.compile(r"(?:Message|Answer|Reply) \d+\.")
_COMMITTED = ("turn", "warm")
"""The purposes of the calls that a session's next request has to extend."""


def _is_whole(request):
    return request.answered or has_warmed(request)


def _held(request):
    """The full stop that may stand in for a warming's input is not cached."""
    return (
        request.cached_tokens + request.cache_write_tokens
        if request.purpose == "warm"
        else request.input_tokens
    )


class Judge:
    def __init__(self, database_url, acknowledged, transcripts, shopped, requests, tool_calls):
        """`shopped` has the transcripts of the sessions whose turns were stopped, regenerated and edited."""
        self.figures = {}
        self.violations = []
        self._acknowledged = acknowledged
        self._transcripts = transcripts
        self._shopped = shopped
        self._tool_calls = tool_calls
        self._answers = {request.response_id: request for request in requests if _is_whole(request)}
        self._billed = [request for request in requests if request.purpose in _COMMITTED and request.cost_usd]
        engine = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
        with closing(engine.connect()) as connection:
            rows = connection.exec_driver_sql
            self._turns = rows("SELECT id, session_id, status, error FROM turns").all()
            self._holds = rows("SELECT session_id FROM holds").all()
            self._fenced = rows("SELECT id FROM sessions WHERE fence <> 0").all()
            calls = rows(
                "SELECT session_id, response_id, purpose, prefix, cause, at FROM calls ORDER BY id"
            ).all()
        self._booked = calls
        # A call that failed, or whose commit did, is booked too, but without its reply's id or its verdict.
        self._calls = [
            call for call in calls if call.purpose in _COMMITTED and call.response_id and call.prefix
        ]
        self._summaries = sum(call.purpose not in _COMMITTED and bool(call.response_id) for call in calls)
        engine.dispose()

    def weigh(self):
        self._nothing_lost_or_doubled()
        self._the_model_knows_the_transcript()
        self._no_tool_ran_twice()
        self._nothing_stuck()
        self._breaks_agree()

    def _none(self, what, found):
        self.figures[what] = len(found)
        if found:
            self.violations.append(f"{what}: {sorted(found, key=str)[:5]}")

    def _nothing_lost_or_doubled(self):
        told = set(self._acknowledged)
        stored, replies = Counter(), defaultdict(list)
        for session_id, messages in self._transcripts.items():
            for line in messages:
                if line["role"] == "assistant":
                    replies[line["turn_id"]].append(line["text"])
                elif said := _SAID.match(line["text"]):
                    stored[session_id, said[0], line["turn_id"]] += 1
        turns = (turn for turn in self._turns if turn.session_id not in self._shopped)
        answered = {turn.id for turn in turns if turn.status in ("completed", "requires_action")}

        def is_kept(turn):
            whole = turn.turn_id in answered and turn.reply == "\n\n".join(replies[turn.turn_id])
            return (turn.session_id, turn.text, turn.turn_id) in stored and (whole or turn.reply is None)

        texts = Counter(text for _, text, _ in stored.elements())
        answers = Counter(turn.text for turn in told)
        self.figures["turns acknowledged"] = len(answers)
        self.figures["turns that failed after a commit"] = sum(turn.reply is None for turn in told)
        self._none("lost", [turn for turn in told if not is_kept(turn)])
        self._none("doubled", [text for text in texts | answers if max(texts[text], answers[text]) > 1])
        self._none("stored but never acknowledged", (answered | replies.keys()) - {t.turn_id for t in told})

    def _the_model_knows_the_transcript(self):
        """The last request ends as the transcript does, and its summary covers the messages before that."""
        last = {call.session_id: self._answers.get(call.response_id) for call in self._calls}

        def agree(request, messages):
            sent = _SAID.findall(request.body.decode())
            shown = [said for line in messages[:-1] for said in _SAID.findall(line["text"])]
            numbers = {int(said[len("Message ") : -1]) for said in shown if said.startswith("Message")}
            whole = sent == shown or (b"Covered: " in request.body and sent == shown[-len(sent) :])
            return whole and mentioned(request) == numbers

        self._none(
            "transcripts that differ from the last request",
            [
                session_id
                for session_id, messages in self._transcripts.items()
                if not last.get(session_id) or not agree(last[session_id], messages)
            ],
        )

    def _no_tool_ran_twice(self):
        """Each call has words of its own, which the tool returns."""
        ran = Counter(call["arguments"]["text"] for call in self._tool_calls)
        lines = [line for messages in (self._transcripts | self._shopped).values() for line in messages]
        calls = [call for line in lines for call in line.get("tool_calls") or ()]
        results = Counter(line["tool_call_id"] for line in lines if line["role"] == "tool")
        committed = {json.loads(call["arguments"]).get("text") for call in calls}
        self.figures["server tool calls run"] = len(ran)
        self.figures["of them, for orders"] = sum(text.startswith("order") for text in ran)
        self.figures["tool calls of unknown outcome"] = sum("outcome is unknown" in x["text"] for x in lines)
        self._none("tool calls run twice", [text for text, times in ran.items() if times > 1])
        self._none("tool calls run but not in the transcript", ran.keys() - committed)
        self._none("tool calls without exactly one result", [c["id"] for c in calls if results[c["id"]] != 1])

    def _nothing_stuck(self):
        unfinished = [turn.id for turn in self._turns if turn.status in ("queued", "running")]
        self.figures["turns failed by a lost lease"] = sum(
            "lease_lost" in (t.error or "") for t in self._turns
        )
        self._none("stuck", [*unfinished, *self._holds, *self._fenced])

    def _breaks_agree(self):
        """In the simulator's record, a break is a request that changed, or reused less than was cached."""
        self._none("unexplained", [call for call in self._calls if call.cause == "unexplained"])
        calls = [call for call in self._calls if call.session_id not in self._shopped]
        self._none("committed but never answered", [c for c in calls if c.response_id not in self._answers])
        changed, missed, begun, previous = set(), set(), set(), defaultdict(lambda: None)
        for call in calls:
            earlier, request = previous[call.session_id], self._answers.get(call.response_id)
            previous[call.session_id] = request
            if call.prefix == "new" and call.session_id not in begun:
                earlier = None  # a first prompt that was only warmed is dropped when the profile changes
            if call.purpose == "turn":
                begun.add(call.session_id)
            if earlier and request and divergence(earlier, request):
                changed.add(call.response_id)
            elif earlier and request and request.cached_tokens < _held(earlier):
                missed.add(call.response_id)
        breaks = self._breaks_by_commit(calls)
        counted = {response_id for response_id, found in breaks.items() if found}
        prompts = self._prompts_by_commit(breaks)
        self._none(
            "breaks counted twice", [found for one, found in breaks.items() if len(found) > prompts[one]]
        )
        replies = Counter(call.response_id for call in self._booked if call.response_id)
        self._none("calls booked twice", [response_id for response_id, count in replies.items() if count > 1])
        called_changed = {call.response_id for call in calls if call.prefix == "changed"}
        self.figures["calls committed"] = len(self._calls) + self._summaries
        booked = {call.response_id for call in self._calls}
        self.figures["calls answered but not committed"] = (
            len(self._answers.keys() - booked) - self._summaries
        )
        self.figures["breaks in the database"] = len(counted)
        self.figures["breaks in the simulator's record"] = len(changed | missed)
        self.figures["of them, met by a warming"] = sum(c.purpose == "warm" and bool(c.cause) for c in calls)
        self.figures["causes"] = dict(Counter(call.cause for call in calls if call.cause))
        self._none("breaks that differ", (counted ^ (changed | missed)) | (called_changed ^ changed))

    def _breaks_by_commit(self, committed):
        """List the break of each committed call together with those of the failed attempts before it."""
        ids, waiting, breaks = {call.response_id for call in committed}, defaultdict(list), {}
        for call in self._booked:
            if call.purpose in _COMMITTED and call.cause is not None:
                waiting[call.session_id].append(call)
            if call.response_id in ids:
                breaks[call.response_id] = waiting.pop(call.session_id, [])
        return breaks

    def _prompts_by_commit(self, committed):
        """Count the system prompts that were paid for up to each commit. A retry may meet another refresh."""
        waiting, counts = defaultdict(set), Counter()
        for request in self._billed:
            waiting[request.session_id].add(request.system_text)
            if request.response_id in committed:
                counts[request.response_id] = len(waiting.pop(request.session_id))
        return counts
