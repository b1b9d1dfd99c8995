"""Forwards one request: checks it, repairs it if asked, sends it, and hands the reply on as it comes."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from app.errors import Problem, ShuttingDown
from app.providers import ProviderError
from app.providers.errors import blames_the_account
from app.providers.exchange import Delivery, Outgoing, Response
from app.providers.forwarding import forward
from app.services.core import Core
from app.services.idle.pings import Pings
from app.services.model_calls.settle import settle
from app.services.relay import headers
from app.services.relay.background import BackgroundCalls, key_of
from app.services.relay.bounded_wait import BoundedWait
from app.services.relay.items import ItemCache
from app.services.relay.ownership import Ownership
from app.services.relay.parsing import parse_body
from app.services.relay.permissions import MAX_MODEL_LENGTH, claimed_ids, models_in, references_in
from app.services.relay.profiles import RelayProfiles
from app.services.relay.references import References
from app.services.relay.refusals import watching_error
from app.services.relay.repairs import in_force, repair
from app.services.relay.replies import RelayedAnswer, ReplyTap, answer_of
from app.services.relay.request import Incoming, Prepared, Watch
from app.services.relay.routing import Routing
from app.services.relay.watcher import Watcher
from app.services.runtime.heavy import off_loop
from app.services.runtime.traces import UNTRACED
from app.values.calls import Mode, Purpose

logger = logging.getLogger(__name__)


class Relay:
    def __init__(self, core: Core, pings: Pings) -> None:
        self._core = core
        self._items = ItemCache()
        self._waiter = BoundedWait()
        self._ownership = Ownership(core.database, self._waiter)
        self._has_tenants = core.settings.has_keys
        self.profiles = RelayProfiles(core, self._waiter)
        self.watcher = Watcher(core, self.profiles, pings)
        self._background = BackgroundCalls(core, self.profiles)
        self._routing = Routing(core.clock)
        self._open = 0
        self._idle = asyncio.Event()
        self._draining = False
        core.metrics.gauge("relay_open", "Relayed requests that are under way.").set_function(
            lambda: self._open
        )

    @asynccontextmanager
    async def exchange(self, incoming: Incoming) -> AsyncIterator[Response]:
        """Send the request and yield the reply. Leaving the block ends the provider's call and books it."""
        self._check_room()
        self._open += 1
        try:
            request = await self._prepare(incoming)
            await self._permit(request)
            async with self._call(request) as reply:
                yield reply
        finally:
            self._open -= 1
            if not self._open:
                self._idle.set()

    async def drain(self) -> None:
        """Take no more requests, and give those under way `drain_seconds` to end."""
        self._draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(self._core.settings.drain_seconds):
                if self._open:
                    self._idle.clear()
                    await self._idle.wait()
                await self.watcher.bookkeeper.flush()
                await self._ownership.flush()

    def _check_room(self) -> None:
        if self._draining:
            raise ShuttingDown
        if self._open >= (limit := self._core.settings.max_running_turns):
            raise Problem(
                503, "overloaded", f"This replica is relaying {limit} requests already.", retry_after=1
            )

    async def _prepare(self, incoming: Incoming) -> Prepared:
        """Parse the body, apply the repairs and choose the endpoint."""
        operation, body, repaired = incoming.operation, None, None
        own_account = incoming.settings.credentials == "client"
        shared = self._has_tenants and not own_account
        if operation.has_body:
            body = await parse_body(operation.protocol, incoming.plain, self._items, self._core.settings)
        model = ((body and body.text("model")) or "unknown")[:MAX_MODEL_LENGTH].replace("\0", "\ufffd")
        target = await self.profiles.target(incoming.version, model)
        target = target.under(Mode.of(body.value)) if body else target
        repairs = in_force(incoming.version.config)
        if repairs and body and body.watchable and operation.purpose is Purpose.TURN:
            repaired = await off_loop(body.weight, repair, body, repairs, target)
        endpoint = self._routing.choose(incoming, body, target)
        sent = headers.for_provider(incoming.headers, target.provider, own_account=own_account)
        outgoing = Outgoing(
            endpoint=target.endpoints[endpoint],
            method=operation.method,
            path=operation.path,
            query=incoming.query,
            headers=headers.for_another_body(sent) if repaired else sent,
            body=repaired.raw if repaired else incoming.raw,
            with_key=not own_account,
        )
        span = UNTRACED
        if operation.purpose is not None:
            span = self._core.traces.model_call(
                target.provider.kind, model, outgoing.endpoint, operation.purpose
            )
        now = self._core.clock()
        return Prepared(incoming, body, repaired, model, target, endpoint, outgoing, shared, now, span)

    async def _permit(self, request: Prepared) -> None:
        """Check the models that the request names, its ids on a shared account, and the tenant's rate."""
        incoming, body, config = request.incoming, request.body, request.incoming.version.config
        billed = incoming.operation.purpose is not None
        by_model = self._core.targets.limits_models(config) or (billed and config.budget.has_caps)
        references, models = References(), list[str]()
        if incoming.operation.has_body and (by_model or request.shared):
            references = await off_loop(body.weight, references_in, body) if body else references
            models = models_in(body, references) if by_model else models
            if body is None:
                detail = "The body is not a JSON object in UTF-8, plain or in gzip, deflate, zstd or br."
                raise Problem(400, "malformed_json", detail)
        await self._core.authoriser.check_request(incoming.version, request.target, models, billed=billed)
        if request.shared and body is not None:
            await self._ownership.check(incoming.tenant, references)
        elif request.shared and (response_id := incoming.operation.response_id):
            await self._ownership.check_own(incoming.tenant, response_id)
        if billed:
            await self._core.authoriser.admit(incoming.version, incoming.tenant)

    @asynccontextmanager
    async def _call(self, request: Prepared) -> AsyncIterator[Response]:
        core, incoming, delivery = self._core, request.incoming, Delivery()
        watching, unfinished, tap, cut = None, None, None, False
        if purpose := incoming.operation.purpose:
            watching = asyncio.create_task(self.watcher.watch(request, purpose))
        elif response_id := incoming.operation.response_id:
            await self._waiter.wait_for(asyncio.ensure_future(self.watcher.bookkeeper.flush()))
            unfinished = await self._background.find(incoming.version, incoming.tenant, response_id)
        try:
            # Only a budget makes the request wait until its session is found.
            if watching and incoming.version.config.budget.has_caps:
                await self.watcher.authorise(await asyncio.shield(watching))
            async with forward(
                core.transport, request.target.provider, request.outgoing, delivery
            ) as response:
                returned = headers.for_client(response.headers)
                if response.status >= 300:
                    response = self._refused(request, response)
                elif watching or incoming.operation.response_id:
                    on_ids = partial(self._record_ids, request) if request.shared else None
                    tap = ReplyTap(response, incoming.operation, core.settings, on_ids)
                    if on_ids and request.body:
                        on_ids([], claimed_ids(request.body))
                    if watching and await self._waiter.wait_for(watching) and not watching.exception():
                        self.watcher.accepted(watch := watching.result())
                        if session_id := watch.call.session_id:
                            returned.append((b"x-warmprefix-session", session_id.encode()))
                yield response.replace(headers=returned, read=(tap or response).read, key="")
        except ProviderError as error:
            request.span.failed(error.code)
            cut = True
            self._routing.unreachable(request)
            raise
        finally:
            request.span.answered()
            answer, booking = answer_of(delivery, tap), None
            if watching and tap and (cut or tap.failed):
                core.metrics.relay_broken.labels(incoming.version.profile).inc()
                if not cut:
                    self._routing.busy(request, response)
                    logger.warning("a relayed reply held the provider's error")
            if watching:
                booking = self._book(request, watching, answer)
            elif unfinished and answer:
                booking = self.watcher.bookkeeper.start(self._background.fetched(unfinished, answer))
        # The client has every byte by now. Its reply ends once the figures can be read, on any replica.
        if booking is not None:
            await self._waiter.wait_for(booking)
        await self._ownership.flush()

    def _refused(self, request: Prepared, response: Response) -> Response:
        """Note a refusal. One of the profile's account is counted, if need be once its body has passed."""
        request.span.failed(str(status := response.status))
        if status == 429 or status >= 500:
            self._routing.busy(request, response)
        if not request.outgoing.with_key:
            return response

        def count(document: object) -> None:
            if blames_the_account(status, document):
                self._core.metrics.account_refusals.labels(request.incoming.version.profile).inc()
                logger.warning("the provider refused the profile's account (%d)", status)

        if status == 400:
            return watching_error(response, count)
        count(None)
        return response

    def _record_ids(self, request: Prepared, reply_ids: list[str], others: list[str]) -> None:
        """Record the ids in a reply as the tenant's."""
        tenant, body = request.incoming.tenant, request.body
        if body is None:  # a stored response is being fetched
            self._ownership.record(tenant, reply_ids, stored=True)
        elif body.is_stored or body.protocol == "responses":
            stored = body.is_stored or body.stateful or bool(body.value("background"))
            self._ownership.record(tenant, reply_ids, stored=stored)
        self._ownership.record(tenant, others, stored=True)

    def _book(
        self, request: Prepared, watching: asyncio.Task[Watch], answer: RelayedAnswer | None
    ) -> asyncio.Future[None] | None:
        """Start booking the call, or undoing it if it has no `answer`, once the watcher has its session."""
        if not watching.done():
            watching.add_done_callback(lambda _: self._book(request, watching, answer))
            return None
        size = len(request.incoming.plain) + (len(request.repaired.raw) if request.repaired else 0)
        if answer and answer.response_id and request.body and request.body.value("background"):
            answer = answer.replace(fetched_by=key_of(request.incoming.tenant, answer.response_id))
        try:
            if answer is None:
                return self.watcher.refused(watching.result())
            return self.watcher.answered(watching.result(), answer, size)
        except Exception:
            logger.exception("a relayed call could not be watched")
            if answer and not watching.exception():  # or it would be free, and keep its reservation for good
                self._core.ledger.book_later(settle(watching.result().call, answer))
            return None
