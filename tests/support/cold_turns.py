"""The turns that find llama.cpp's cache cold, set up so that each can be taken again from the same state."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.llama import llama_server
from tests.support.world import KINDS, ok

FORMATS = {"anthropic": "Messages", "openai": "Responses", "openai-compatible": "Chat Completions"}
LEAST_PROMPT = 2000
LEAST_CACHED = 0.95
QUESTION = "My parcel has not arrived yet. What should I do now?"
SHORT_REPLY = {"max_output_tokens": 16}
SUMMARY_CHARACTERS = 600

_RULES = [
    f"Rule {number}: when a customer asks about an order, answer plainly, and say so when you do not know.\n"
    for number in range(76)
]
_EXCHANGE = {
    "user": "I ordered a lamp and two chairs last week, and only one box has come. Where is the rest of it?",
    "assistant": "The chairs are packed apart from the lamp, and they left the warehouse a day later. " * 4,
}
_SYSTEM_TOKENS, _EXCHANGE_TOKENS = 2200, 125
"""A little more than each takes, so that a history made from them stops short of a compaction."""
_MOST_OUTPUT = 512


@contextmanager
def rewindable_server(*, thin: bool) -> Iterator[str]:
    """Yield the URL of a server whose whole cache is its one slot, which can be saved and restored.

    Neither test model ends a summary by itself, so a grammar ends every reply at `SUMMARY_CHARACTERS`.
    """
    grammar = f"root ::= [a-zA-Z ,.]{{{SUMMARY_CHARACTERS}}}"
    with (
        tempfile.TemporaryDirectory() as slots,
        llama_server("--cache-ram", "0", "--slot-save-path", slots, "--grammar", grammar, thin=thin) as url,
    ):
        yield url


class ColdTurns:
    """Sets up the cases. Each returns a function that puts the server's cache back as it was just before the
    cold turn, and returns a new session that is about to take that turn. Histories grow with the `window`.
    """

    def __init__(self, http: httpx.Client, home: Path, llama: str, kind: str, window: int) -> None:
        self._http, self._llama = http, llama
        self._exchanges = int((window - _MOST_OUTPUT) * 0.75 - _SYSTEM_TOKENS) // _EXCHANGE_TOKENS
        self._soul = home / "profiles/default/SOUL.md"
        self._soul.parent.mkdir(parents=True, exist_ok=True)
        self._soul.write_text("".join(_RULES))
        self._soul.with_name("profile.toml").write_text(
            f'model = "smol"\n[provider]\nkind = "{kind}"\n'
            f"base_url = {json.dumps(llama + KINDS[kind][1])}\n"
            f"context_window = {window}\nmax_output_tokens = {_MOST_OUTPUT}\nextra = {{ temperature = 0 }}\n"
        )

    def first_turn(self) -> Callable[[], str]:
        """No other session has left the system prompt in the cache."""

        def again() -> str:
            self.lose_cache()
            return self._session()

        return again

    def refresh(self) -> Callable[[], str]:
        """A rule in the middle of the system prompt has changed, so the half before it is still cached."""
        last = self.turn(self._conversation(self._exchanges // 3))
        self._slot("save")
        middle = len(_RULES) // 2
        self._soul.write_text("".join([*_RULES[:middle], "Never promise a date.\n", *_RULES[middle + 1 :]]))
        ok(self._http.post("/refresh"))
        return self._after(last)

    def compaction(self) -> Callable[[], str]:
        """The whole conversation is cached, and one more question takes it past the threshold."""
        session = self._conversation(self._exchanges)
        last = self.turn(session)
        assert last["cache"]["cause"] is None
        for _ in range(20):
            self._slot("save")
            if (turn := self.turn(session))["cache"]["cause"] == "compression":
                return self._after(last)
            last = turn
        raise AssertionError("the session did not compact")

    def turn(self, session: str) -> dict:
        body = {"input": QUESTION, "options": SHORT_REPLY}
        return ok(self._http.post(f"/sessions/{session}/turns", json=body))

    def warm(self, session: str) -> dict:
        return ok(self._http.post(f"/sessions/{session}/warm", json={"input": QUESTION}))

    def lose_cache(self) -> None:
        self._slot("erase")

    def _session(self) -> str:
        return ok(self._http.post("/sessions", json={}), 201)["id"]

    def _conversation(self, exchanges: int) -> str:
        """Return a session with a history, which the model has not read."""
        session = self._session()
        for number in range(exchanges):
            for role, text in _EXCHANGE.items():
                body = {"role": role, "text": f"About order {number}: {text.strip()}"}
                self._http.post(f"/sessions/{session}/messages", json=body).raise_for_status()
        return session

    def _after(self, turn: dict) -> Callable[[], str]:
        def again() -> str:
            self._slot("restore")
            fork = self._http.post(f"/sessions/{turn['session_id']}/fork", json={"turn_id": turn["id"]})
            return ok(fork, 201)["id"]

        return again

    def _slot(self, action: str) -> None:
        url = f"{self._llama}/slots/0?action={action}"
        ok(httpx.post(url, json={"filename": "slot"}, timeout=120, trust_env=False))


def cached_share(turn: dict) -> float:
    return turn["usage"]["cached_tokens"] / turn["usage"]["input_tokens"]
