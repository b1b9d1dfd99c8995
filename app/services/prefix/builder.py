"""Builds a conversation's prefix from its version, its setup and its tools."""

import hashlib

from app.errors import Invalid
from app.providers import (
    base_model,
    bedrock_id,
    hosts_spelling,
    is_renamed,
    may_be_on_azure,
    normalise_model,
    traits,
    wire_for,
)
from app.services import prompt
from app.services.conversation import call_ids, history, updates
from app.services.conversation.conversations import Conversation
from app.services.conversation.hooks import Hooks
from app.services.model_calls import parity
from app.services.model_calls.settings import share_a_cache
from app.services.model_calls.targets import Targets, serving
from app.store import blocks
from app.values.base import digest_of
from app.values.messages import Tool
from app.values.parity import Cause, Declared, Timing
from app.values.prefix import REVISION, Choices, Prefix
from app.values.profile import Kind
from app.values.sessions import Session


class Prefixes:
    def __init__(self, targets: Targets, hooks: Hooks) -> None:
        self._targets = targets
        self._hooks = hooks

    async def rebuild(
        self,
        conversation: Conversation,
        tools: tuple[Tool, ...],
        *,
        refreshed: bool,
        on_fallback: bool | None = None,
    ) -> Conversation:
        """Build the whole prefix. Only a refresh takes the provider and model from the profile again.

        `on_fallback` moves the session to its fallback or back, and None leaves it where it is.
        """
        old, state = conversation.prefix, conversation.state
        fallback = conversation.current_version.config.fallback
        on_fallback = fallback is not None and (
            conversation.on_fallback if on_fallback is None else on_fallback
        )
        # A prompt that is lost may have been the fallback's.
        refreshed |= on_fallback != conversation.on_fallback or (old is None and fallback is not None)
        config, current = serving(conversation, on_fallback=on_fallback)
        kind = self._targets.provider(config).kind if refreshed or state.kind is None else state.kind
        model = None if on_fallback and fallback and fallback.model else conversation.setup.model
        if model is None:
            model = old.settings.model if old and not refreshed else self._targets.model(config)
        # The pinned spelling stays, and the profile's is safer than a client's.
        pinned = [old.settings.model] if old and old.settings.kind is kind else []
        spellings = (*pinned, self._targets.model(config), *(config.models or ()), model)
        model = next(spelling for spelling in spellings if same_model(kind, spelling, model))
        if model not in pinned:
            provider = self._targets.provider_of_kind(kind, config, current)
            model = hosts_spelling(provider, model, self._targets.model(config))

        conversation = _with_erasures_checked(conversation)
        sections = [section for hook in self._hooks.sections for section in await hook(conversation)]
        block = prompt.session_block(
            conversation.session, config, conversation.setup.instructions, sections, model
        )
        return self._with_prefix(
            conversation, conversation.pinned_version.static, block, tools, kind, model, on_fallback
        )

    async def shows_erased(self, conversation: Conversation) -> bool:
        """Return whether the prompt shows something erased. It reads nothing unless an erasure is new."""
        if conversation.state.checked_erasure == conversation.session.latest_erasure:
            return False
        return any([await hook(conversation) for hook in self._hooks.shows_erased])

    async def without_erased(self, conversation: Conversation) -> Conversation:
        """Rebuild the prompt if it shows erased memory. With no new erasure, the same object is returned."""
        if not await self.shows_erased(conversation):
            return _with_erasures_checked(conversation)
        rebuilt = await self.rebuild(conversation, conversation.tools, refreshed=False)
        return rebuilt.with_state(rebuilt=True).declaring(Declared(Cause.SYSTEM_PROMPT_REBUILD))

    def repin(self, conversation: Conversation, tools: tuple[Tool, ...]) -> Conversation:
        """Take new tools, or a client's new choices, and keep the system blocks as they are."""
        old = conversation.pinned
        return self._with_prefix(
            conversation,
            old.static,
            old.session,
            tools,
            old.settings.kind,
            old.settings.model,
            conversation.on_fallback,
        )

    def amend(self, conversation: Conversation, tools: tuple[Tool, ...]) -> Conversation:
        """Take new tools and change no byte of the prefix. The next turn appends the difference."""
        old = conversation.pinned
        if tools == old.pin.tools:
            return conversation
        listed = old.pin.listed or old.pin.tools
        new = old.replace(pin=old.pin.replace(tools=tools, listed=None if tools == listed else listed))
        return _with_same_cache(conversation, new)

    def restated(self, conversation: Conversation) -> Conversation | None:
        """Take the client's new choices if the provider's cache does not depend on them, or return None."""
        try:
            old, new = conversation.pinned, self.repin(conversation, conversation.tools).pinned
        except Invalid:  # a pending refresh may bring a model that takes them
            return None
        if new.pin != old.pin or new.settings.appends != old.settings.appends:
            return None
        return _with_same_cache(conversation, new) if share_a_cache(old.settings, new.settings) else None

    def with_choices(self, conversation: Conversation, choices: Choices) -> Conversation:
        """Rebuild the settings with other choices, for a probe or a review. That may miss the cache."""
        if choices == conversation.setup.choices:
            return conversation
        chosen = conversation.replace(setup=conversation.setup.replace(choices=choices))
        return self.repin(chosen, conversation.tools)

    def _with_prefix(
        self,
        conversation: Conversation,
        static: str,
        block: str,
        tools: tuple[Tool, ...],
        kind: Kind,
        model: str,
        on_fallback: bool,
    ) -> Conversation:
        session, old = conversation.session, conversation.prefix
        config, current = serving(conversation, on_fallback=on_fallback)
        provider = self._targets.provider_of_kind(kind, config, current)
        wire, known = wire_for(kind), traits(kind, model, config.cache, provider)
        # While there is a cache to keep, so are the pin and the rules by which it was written.
        base = base_model(provider, model)
        kept = old if old and _model_and_tools(old) == (kind, model, base, tools) else None
        revision = kept.settings.revision if kept else REVISION
        if not revision:
            if bedrock_id(model) or (kind is Kind.OPENAI and is_renamed(kind, model)):
                known = traits(kind, "", config.cache)
            known = known.replace(asks_for_retention=False)
        if revision < 2:
            known = known.replace(limits_schemas=False, takes_effort=True)
        one_key = revision >= 3 and "keys" not in config.cache.model_fields_set
        one_key = one_key and known.reports_writes and not may_be_on_azure(provider, model)
        cache_key = _cache_key(session, 1 if one_key or not revision else config.cache.keys)
        if not static.strip():
            known = known.replace(static_lifetime=None)
        choices = conversation.setup.choices
        appends = updates.wanted(config, choices)
        has_tools = bool(kept.pin.rendered if kept else tools)
        settings = wire.settings(provider, model, known, choices, cache_key, has_tools, appends)
        settings = settings.replace(revision=revision, on_fallback=on_fallback)
        # Updates stay only as long as the cache that they saved.
        relied_on = updates.relied_on(conversation)
        same_prompt = kept is not None and (kept.static, kept.session) == (static, block)
        drops_updates = bool(relied_on) and not (same_prompt and relied_on <= set(settings.appends))
        pin = kept.pin if kept and not drops_updates else wire.pin(tools, settings)
        new = Prefix(static, block, pin, settings)
        if new == old and not drops_updates:
            return conversation

        before = conversation.log
        if drops_updates:
            conversation = updates.left_out(conversation, Timing.FORCED if same_prompt else Timing.WAITED)
        conversation = history.fitted(conversation.replace(prefix=new), known)
        if not kept or on_fallback != kept.settings.on_fallback:
            conversation = call_ids.for_new_model(conversation)
        if (drops_updates or _unbinds_reasoning(old, new)) and (
            known.binds_reasoning
            or (old and traits(old.settings.kind, old.settings.known_as, config.cache).binds_reasoning)
        ):
            conversation = history.without_reasoning(conversation)
        if old is not None and old.settings.on_fallback != on_fallback and old.settings.kind is kind:
            conversation = history.without_reasoning(conversation)  # another account cannot verify it
        if not kept:
            conversation = history.signed(conversation, old.settings if old else None)
        if conversation.log is not before:
            conversation = conversation.declaring(Declared(Cause.HISTORY_EDIT, Timing.IMPLIED))
        return conversation


def same_model(kind: Kind, one: str, other: str) -> bool:
    return one == other or normalise_model(kind, one) == normalise_model(kind, other)


def _with_same_cache(conversation: Conversation, new: Prefix) -> Conversation:
    """Take a prefix that reads the old one's cache, and let the last request count as sent with it."""
    baseline = conversation.state.baseline
    changed = conversation.with_state(prefix=blocks.prefix_id(new)).replace(prefix=new)
    if baseline is None or baseline.prefix != conversation.state.prefix:
        return changed
    fingerprint = baseline.fingerprint
    if new.settings != conversation.pinned.settings:
        now = parity.compare(changed.wire.assemble(new, (), 0), None).fingerprint
        fingerprint = fingerprint.replace(settings=now.settings)
    return changed.with_state(baseline=baseline.replace(prefix=changed.state.prefix, fingerprint=fingerprint))


def _with_erasures_checked(conversation: Conversation) -> Conversation:
    """Record that the prompt is checked against the latest erasure.

    The state holds this, so that an older prompt that a fork or a rewind restores is checked again.
    """
    latest = conversation.session.latest_erasure
    if conversation.state.checked_erasure == latest:
        return conversation
    return conversation.with_state(checked_erasure=latest)


def _model_and_tools(prefix: Prefix) -> tuple[Kind, str, str, tuple[Tool, ...]]:
    """Return the model and tools, a change of which loses all of a provider's cache."""
    return prefix.settings.kind, prefix.settings.model, prefix.settings.base_model, prefix.pin.tools


def _cache_key(session: Session, keys: int) -> str:
    """Return the key by which a provider routes the session to a cache. A fork keeps its parent's.

    Sessions under one key share the static block, but a key that is too busy misses. From GPT-5.6, OpenAI
    routes by itself and charges for writes, so there more keys would only write that block more often.
    """
    shard = int.from_bytes(hashlib.sha256(session.affinity.encode()).digest()[-8:]) % keys
    name = f"{session.tenant}/{session.profile}" + (f"/{shard}" if shard else "")
    return digest_of(name.encode())


def _unbinds_reasoning(old: Prefix | None, new: Prefix) -> bool:
    """Return whether the prompt, tools or model differ, after which some models refuse earlier reasoning."""

    def binding(prefix: Prefix) -> tuple[str, ...]:
        return prefix.static, prefix.session, prefix.pin.rendered, prefix.settings.model

    return old is None or binding(old) != binding(new)
