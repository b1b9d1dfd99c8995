"""The lines that the simulator speaks in place of a model, chosen by a few words in the newest message."""

import asyncio
import json
import re
from datetime import date, timedelta
from itertools import cycle

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.simulator import Call, Recorded, Reply, Simulator

SECONDS_PER_WORD = 0.04

CARE = """\
Good tools last for decades if they get five minutes after each day's work.

1. Knock off the soil, and scrub the blade with a stiff brush. Damp earth is what starts the rust.

2. Dry the metal, and wipe it with a rag and a few drops of camellia or linseed oil.

3. Sharpen spades and hoes with a flat file. Follow the bevel, and push away from you in long strokes.

4. Sand wooden handles once a year, and feed them with linseed oil so that they do not split.

5. Hang everything up in a dry place. A tool that stands on a concrete floor draws the damp.

Is there a tool that you would like to know more about?"""

OFFERS = cycle(
    (
        "I am sorry to hear that. I can refund an order, such as order 81, or book a collection.",
        "Let me put that right. Attach the invoice or a photo, or tell me which order to refund.",
    )
)


def answer(request: Recorded) -> Reply | None:
    """Choose the reply to a request in the Chat Completions format."""
    newest, said = request.messages[-1], request.last_text.rpartition("</turn_context>")[2]
    if request.purpose == "warm":
        return None
    if request.purpose == "title":  # given None, the simulator names a chat by its first words
        return Reply("About a file") if "<document" in json.dumps(request.messages[0]) else None
    if newest["role"] == "tool":
        return _say(_after_a_tool(said))
    if order := _has(r"refund\D{0,20}(\d{1,9})", said):
        thought = f"The customer wants order {order[1]} refunded. They must confirm that first."
        return _say("I can do that.", thought, Call("refund", json.dumps({"order": int(order[1])})))
    if _has("collect", said):
        earliest = json.dumps({"earliest": str(date.today() + timedelta(days=1))})
        return _say("Our courier can fetch it from your door.", None, Call("pick_date", earliest))
    if "<document" in said or ";base64," in json.dumps(newest):
        return _say("Thank you, I have your file. Which order shall I refund?")
    if _has("care|clean|rust", said):
        return _say(CARE, "This is about upkeep and not about an order, so a short routine will help most.")
    return _say(next(OFFERS))


def _after_a_tool(result: str) -> str:
    if day := _has(r"\d{4}-\d\d-\d\d", result):
        return f"The courier will come on {date.fromisoformat(day[0]):%A %d %B}, between 8 and 12."
    if "was refunded" in result:
        return f"{result} The money should reach you within three days."
    return "Very well, I have left things as they are."


def _has(pattern: str, text: str) -> re.Match[str] | None:
    return re.search(pattern, text, re.IGNORECASE)


def _say(text: str, reasoning: str | None = None, *calls: Call) -> Reply:
    return Reply(text, reasoning, calls, chunks=len(text.split()))


def create_model() -> ASGIApp:
    """Build a simulator that speaks these lines at a model's pace, so that there is time to press Stop.

    It caches a prompt of any size, as a server of your own does, and prints how much of each it had cached.
    """
    simulator = Simulator()
    simulator.responder, simulator.min_tokens = answer, 0

    async def paced(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_slowly(message: Message) -> None:
            await asyncio.sleep(SECONDS_PER_WORD)
            await send(message)

        await simulator.app(scope, receive, send_slowly)
        while simulator.requests and simulator.requests[0].status:
            sent = simulator.requests.pop(0)
            print(
                f"{sent.purpose}: {sent.cached_tokens} of {sent.input_tokens} tokens were cached", flush=True
            )

    return paced
