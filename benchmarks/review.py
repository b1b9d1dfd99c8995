"""The tokens that a review of a 50-turn session reads and writes: python -m benchmarks.review

The service is real. The provider is the simulator, so the token counts and the cache are simulated.
"""

import json
import tempfile
from contextlib import closing
from pathlib import Path

from app.simulator import Call, Reply
from tests.support.servers import Loop
from tests.support.world import World, ok

TURNS = 50
QUESTION_CHARACTERS, ANSWER_CHARACTERS = 400, 1200
MODEL, SMALL_MODEL = "claude-sonnet-5-5", "claude-haiku-5-5"

SAVE = Call("memory", json.dumps({"target": "user", "action": "add", "content": "Prefers short answers."}))
OUTCOMES = {
    "nothing to save": [Reply("Nothing to save.")],
    "one write": [Reply(calls=[SAVE]), Reply("Done.")],
}
# The review's model, and the seconds for which the session has been idle.
CASES = {
    "Full replay": (MODEL, 0),
    "Full replay, cache expired": (MODEL, 3600),
    "Digest": (SMALL_MODEL, 0),
}


def prose(opening: str, characters: int) -> str:
    return (opening + " The plan for the garden needs one more change before spring." * 30)[:characters]


def measure(world: World, model: str, idle: float, replies: list[Reply]) -> tuple[int, tuple]:
    """The size of the session's last request, and the review's totals in the ledger."""
    review = f'[review]\nevery_turns = {TURNS + 1}\nmodel = "{model}"'
    world.profile(model=MODEL, toml=f'toolsets = ["memory", "skills"]\n{review}')
    session = world.session(user="reader")
    for number in range(TURNS):
        world.sim.script(Reply(prose(f"Answer {number}.", ANSWER_CHARACTERS)))
        turn = world.turn(session, prose(f"Question {number}.", QUESTION_CHARACTERS))

    world.clock.advance(idle)
    world.sim.script(*replies)
    ok(world.http.post(f"/sessions/{session}/review"), 202)
    world.settle()
    [totals] = world.sql(
        """SELECT COUNT(*), SUM(input_tokens), SUM(cached_tokens), SUM(cache_write_tokens),
               SUM(output_tokens), SUM(cost_usd) FROM calls WHERE purpose = 'review'"""
    )
    assert totals[0] == len(replies), "the review did not run to its end"
    return turn["usage"]["input_tokens"], totals


def main() -> None:
    loop = Loop()
    print("| Review | Outcome | Requests | Input | Read from cache | Written to cache | Output | Cost |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for case, (model, idle) in CASES.items():
        for outcome, replies in OUTCOMES.items():
            with tempfile.TemporaryDirectory() as home, closing(World(loop, Path(home), None)) as world:
                size, (*counts, cost) = measure(world, model, idle, replies)
            figures = [*(f"{count:,}" for count in counts), "unknown" if cost is None else f"${cost:.4f}"]
            print(f"| {case} | {outcome} | {' | '.join(figures)} |")
    print(f"\nSimulated. The session's last request had {size:,} tokens.")


if __name__ == "__main__":
    main()
