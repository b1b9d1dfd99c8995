"""The simulator: takes a request, checks it, consults the cache and the script, and answers."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from app.simulator import billing, delivery, replies
from app.simulator.cache import Cache, Lookup
from app.simulator.connection import Connection, Disconnected, Message, Receive, Send, encode
from app.simulator.diagnostics import Outlines
from app.simulator.exchange import Answer, Json, Request, Wire, new_id
from app.simulator.recorded import Recorded
from app.simulator.script import Fault, Refusal, Reply
from app.simulator.wires import WIRES, wire_at

CONTEXT_WINDOW = 1_000_000
MAX_BODY_BYTES = 32 * 1024 * 1024


class Simulator:
    """A simulated provider. Another thread than the server's may script it, evict and set its overrides."""

    responder: Callable[[Recorded], Reply | Fault | None] | None
    """The function that answers when the script is empty. If it returns None, the default reply is used."""
    context_window: int | None
    max_body_bytes: int | None
    api_key: str | None
    min_tokens: int | None
    lifetime: float | None
    prices: billing.Prices | None
    bill: float
    """The dollars that all requests have been charged."""

    def __init__(self, clock: Callable[[], float] = time.time, *, record: bool = True) -> None:
        self.requests: list[Recorded] = []
        self._clock = clock
        self._record = record
        self._steps: deque[Reply | Fault] = deque()
        self.reset()

        # A plain function, since uvicorn takes a bound method for an ASGI 2 application.
        async def app(scope: Message, receive: Receive, send: Send) -> None:
            if scope["type"] == "http":
                with suppress(Disconnected):
                    await self._serve(scope, Connection(receive, send))

        self.app = app

    def script(self, *steps: Reply | Fault) -> None:
        """Queue the answers to the next valid requests."""
        self._steps.extend(steps)

    def evict(self) -> None:
        """Lose the whole prompt cache."""
        self._caches = defaultdict[str, Cache](Cache)

    def reset(self) -> None:
        """Forget the requests, the bill, the cache, the script, the responder and the overrides."""
        self.requests.clear()
        self._steps.clear()
        self._outlines = Outlines()
        self.evict()
        self.bill = 0.0
        self.responder = self.api_key = self.lifetime = self.prices = None
        self.context_window = self.max_body_bytes = self.min_tokens = None

    async def _serve(self, scope: Message, connection: Connection) -> None:
        wire = wire_at(scope["path"])
        if wire is None or scope["method"] != "POST":
            message = f"The simulator serves POST on {', '.join(WIRES)}."
            error = {"type": "error", "error": {"type": "not_found_error", "message": message}}
            await connection.respond(404, encode(error), {})
            return
        limit = self.max_body_bytes or MAX_BODY_BYTES
        body, size = await connection.read(limit)
        headers = {name.decode().lower(): value.decode("latin-1") for name, value in scope["headers"]}
        recorded = Recorded(wire.format, scope["path"], headers, body, self._clock())
        try:
            request = self._admit(wire, recorded, oversized=size > limit)
        except Refusal as refusal:
            await self._fail(connection, wire, recorded, refusal.fault)
            return
        step = self._next_step(recorded)
        if not isinstance(step, Fault):
            answer = self._answer(wire, request, step, recorded)
            charge = partial(self._charge, recorded, answer)
            await delivery.send_answer(connection, wire, answer, recorded, charge)
        elif step.cut or (step.in_stream and request.body.get("stream")):
            recorded.error = step.message
            answer = self._answer(wire, request, step.partial, recorded)
            self._charge(recorded, answer, 0 if step.before_output else None)
            await delivery.send_broken(connection, wire, answer, step)
        else:
            await self._fail(connection, wire, recorded, step)

    def _admit(self, wire: Wire, recorded: Recorded, *, oversized: bool) -> Request:
        malformed = None
        try:
            recorded.json = msgspec.json.decode(recorded.body, type=Json)
        except (ValueError, RecursionError) as error:
            malformed = Refusal(f"The request body is not valid JSON: {error}")
        if self._record:
            self.requests.append(recorded)
        if oversized:
            raise Refusal("Request exceeds the maximum allowed number of bytes.", status=413)
        self._check_key(recorded)
        if malformed:
            raise malformed
        request = wire.read(recorded.json, recorded.headers)
        recorded.input_tokens = request.tokens
        window = self.context_window or CONTEXT_WINDOW
        if request.tokens > window:
            raise wire.overflow(request.tokens, window)
        return request

    def _check_key(self, recorded: Recorded) -> None:
        if self.api_key is None or recorded.headers.get("authorization") == f"Bearer {self.api_key}":
            return
        if recorded.format != "anthropic" or recorded.headers.get("x-api-key") != self.api_key:
            raise Refusal("The API key is missing or incorrect.", status=401)

    def _next_step(self, recorded: Recorded) -> Reply | Fault | None:
        with suppress(IndexError):
            return self._steps.popleft()
        responder = self.responder
        return responder(recorded) if responder else None

    async def _fail(self, connection: Connection, wire: Wire, recorded: Recorded, fault: Fault) -> None:
        recorded.status, recorded.error = fault.status, fault.message
        await delivery.send_error(connection, wire, fault)

    def _answer(self, wire: Wire, request: Request, scripted: Reply | None, recorded: Recorded) -> Answer:
        lookup = self._use_cache(request, recorded)
        reply = replies.complete(scripted or replies.title(recorded), request)
        usage = replies.measure(reply, request, lookup)
        response_id, finding = new_id(wire.id_prefix), None
        if request.compare_with:
            finding = self._outlines.compare(request.compare_with, request.prompt, lookup.cached)
        if wire.format == "responses" or "diagnostics" in request.body:
            self._outlines.remember(response_id, request.prompt)
        recorded.response_id = response_id
        recorded.input_tokens, recorded.output_tokens = usage.input or 0, usage.output or 0
        recorded.cached_tokens, recorded.cache_write_tokens = usage.cached or 0, usage.write or 0
        recorded.status = 200
        return Answer(request, reply, response_id, recorded.at, usage, finding)

    def _charge(self, recorded: Recorded, answer: Answer, output: int | None) -> None:
        cost = billing.cost(answer, self.prices, output)
        self.bill += cost - recorded.cost_usd
        recorded.cost_usd = cost

    def _use_cache(self, request: Request, recorded: Recorded) -> Lookup:
        account = "anthropic-workspace-id" if recorded.format == "anthropic" else "openai-organization"
        cache, now = self._caches[recorded.headers.get(account, "")], recorded.at
        min_tokens = request.caching.min_tokens if self.min_tokens is None else self.min_tokens
        lookup = request.caching.look_up(cache, now, min_tokens)
        cache.keep(lookup.renewed, 0, now)
        for digests, lifetime in lookup.writes:
            cache.keep(digests, lifetime if self.lifetime is None else self.lifetime, now)
        return lookup
