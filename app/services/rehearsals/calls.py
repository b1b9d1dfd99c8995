"""Sends a rehearsal's requests within `max_usd`, and books them to no session."""

from collections.abc import Sequence
from ipaddress import ip_address
from urllib.parse import urlsplit

from app.errors import NotFound, Problem
from app.providers.pings import most_output_under
from app.services.conversation.conversations import Conversation
from app.services.core import Core
from app.services.model_calls.authorise import check_price
from app.services.model_calls.result import CallResult
from app.services.model_calls.targets import Target
from app.services.rehearsals.recordings import Recording, Skipped
from app.store import sessions, spending
from app.store.tx import Tx
from app.values.budgets import allowance_of
from app.values.calls import CallOptions, Purpose, Stop, Usage
from app.values.messages import Message
from app.values.profile import Kind
from app.values.rehearsals import RehearsalOut
from app.values.turns import Unlogged

_PRIVATE_NAMES = (".localhost", ".local", ".internal", ".lan", ".svc", ".home.arpa")
_LOWEST_REPLY_LIMIT = 1024


class Stopped(Exception):
    """Ends a rehearsal before the end of its sample, and says why."""


def check_priced(target: Target) -> None:
    """Refuse a model whose calls `max_usd` could not bound. One on the operator's own network is free."""
    hosts = [urlsplit(address).hostname or "" for address in target.endpoints.values()]
    if target.provider.kind is not Kind.OPENAI_COMPATIBLE or not all(map(_is_private, hosts)):
        check_price(target, "A rehearsal stays within max_usd")


def _is_private(host: str) -> bool:
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_NAMES)


def _reply_limit(target: Target, wanted: int, usd_left: float) -> int:
    """Return the `wanted` limit on a reply's tokens, or a lower one that takes half of the money left.

    The other half is for the prompt. The longest reply of a dear model can cost more than a whole rehearsal.
    """
    price = target.rates and target.rates.cost(Usage(0, 0, 0, wanted))
    if not price or price <= usd_left / 2:
        return wanted
    return min(wanted, max(int(wanted * usd_left / 2 / price), _LOWEST_REPLY_LIMIT))


class Calls:
    def __init__(self, core: Core, rehearsal: RehearsalOut) -> None:
        self._core = core
        self._id = rehearsal.id
        self._allowance = allowance_of(rehearsal.id, rehearsal.max_usd)

    def spent(self, tx: Tx) -> float:
        """Return the dollars spent so far, with the most that a call lost in a crash can have cost."""
        account = self._allowance.account.id
        # In this order, a reservation that is booked between the two is not missed.
        return spending.reserved(tx, account) + spending.spent(tx, account)

    async def send(
        self,
        recording: Recording,
        conversation: Conversation,
        messages: Sequence[Message],
        purpose: Purpose,
        target: Target,
    ) -> CallResult:
        """Make one call about the recorded turn. Of the profile's budgets, only the tenant's count it.

        Raises `ProviderError`, `Skipped`, `Stopped`, or `NotFound` if the turn's session was erased.
        """
        real, session = recording.before, conversation.session
        await self._core.database.read(lambda tx: sessions.get(tx, real.session.id, None))
        if most_output_under(conversation.pinned.settings, target.traits) is None:
            raise Skipped("The provider could run a tool of its own for its request.")
        state = session.state.replace(affinity=session.affinity, version=None, applied_epoch=0, noted_epoch=0)
        detached = session.replace(id=self._id, lineage="", user=None, had_token=False, state=state)
        unlogged = recording.unlogged if purpose is Purpose.REHEARSAL else Unlogged()
        wanted = unlogged.sampling.max_output_tokens or target.max_output_tokens
        usd_left = self._allowance.limit - await self._core.database.read(self.spent)
        most_tokens = _reply_limit(target, wanted, usd_left)
        try:
            check_priced(target)
            result = await self._core.caller.call(
                # The budget is the one in force, and never a draft's.
                conversation.replace(session=detached, current_version=real.current_version),
                messages,
                purpose,
                CallOptions(unlogged.sampling.replace(max_output_tokens=most_tokens)),
                target=target.replace(max_output_tokens=most_tokens),
                trailing_system=unlogged.trailing_system,
                allowance=self._allowance if target.rates else None,
            )
        except NotFound:
            raise Skipped("The profile no longer admits its tenant.") from None
        except Problem as problem:
            if problem.code == "model_not_priced":
                raise Skipped("No price is known for its model.") from None
            if limit := problem.members.get("limit"):
                raise Stopped(f"It stopped early, since the next call could have passed {limit}.") from None
            raise
        if result.reply.stop is Stop.LENGTH and most_tokens < wanted:
            raise Stopped("It stopped early, since a longer reply could have passed max_usd.")
        return result
