"""Builds a conversation's prefix from its version, its setup and its tools."""

import hashlib

from app.providers import normalise_model, traits, wire_for
from app.services import prompt
from app.services.conversation import history
from app.services.conversation.conversations import Conversation
from app.services.conversation.hooks import Hooks
from app.services.model_calls.targets import Targets
from app.values.messages import Tool
from app.values.parity import Cause, Declared, Timing
from app.values.prefix import Choices, Prefix
from app.values.profile import Kind


class Prefixes:
    def __init__(self, targets: Targets, hooks: Hooks) -> None:
        self._targets = targets
        self._hooks = hooks

    async def rebuild(
        self, conversation: Conversation, tools: tuple[Tool, ...], *, refreshed: bool
    ) -> Conversation:
        """Build the whole prefix. Only a refresh takes the provider and model from the profile again."""
        config, old, state = conversation.pinned_version.config, conversation.prefix, conversation.state
        kind = self._targets.provider(config).kind if refreshed or state.kind is None else state.kind
        model = conversation.setup.model
        if model is None:
            model = old.settings.model if old and not refreshed else self._targets.model(config)
        # The pinned spelling stays, and the profile's is safer than a client's.
        pinned = [old.settings.model] if old and old.settings.kind is kind else []
        spellings = (*pinned, self._targets.model(config), *(config.models or ()), model)
        model = next(spelling for spelling in spellings if same_model(kind, spelling, model))

        sections = [section for hook in self._hooks.sections for section in await hook(conversation)]
        block = prompt.session_block(
            conversation.session, config, conversation.setup.instructions, sections, model
        )
        return self._with_prefix(conversation, conversation.pinned_version.static, block, tools, kind, model)

    def repin(self, conversation: Conversation, tools: tuple[Tool, ...]) -> Conversation:
        """Take new tools, or a client's new choices, and keep the system blocks as they are."""
        old = conversation.pinned
        return self._with_prefix(
            conversation, old.static, old.session, tools, old.settings.kind, old.settings.model
        )

    def with_choices(self, conversation: Conversation, choices: Choices) -> Conversation:
        """For a side request that the client's own choices would defeat. Other choices may miss the cache."""
        if choices == conversation.setup.choices:
            return conversation
        chosen = conversation.replace(setup=conversation.setup.replace(choices=choices))
        return self.repin(chosen, conversation.pinned.pin.tools)

    def _with_prefix(
        self,
        conversation: Conversation,
        static: str,
        block: str,
        tools: tuple[Tool, ...],
        kind: Kind,
        model: str,
    ) -> Conversation:
        session, config, old = conversation.session, conversation.pinned_version.config, conversation.prefix
        wire, known = wire_for(kind), traits(kind, model, config.cache)
        provider = self._targets.provider_of_kind(kind, config, conversation.current_version.config)
        # One key for a tenant's sessions of a profile, so that they share the static block.
        cache_key = hashlib.sha256(f"{session.tenant}/{session.profile}".encode()).hexdigest()[:32]
        settings = wire.settings(provider, model, known, conversation.setup.choices, cache_key, bool(tools))
        same_pin = (
            old is not None and old.pin.tools == tools and wire_for(old.settings.kind).name == wire.name
        )
        new = Prefix(static, block, old.pin if old and same_pin else wire.pin(tools), settings)
        if new == old:
            return conversation

        before = conversation.log
        conversation = history.fitted(conversation.replace(prefix=new), known)
        if _unbinds_reasoning(old, new) and (
            known.binds_reasoning
            or (old and traits(old.settings.kind, old.settings.model, config.cache).binds_reasoning)
        ):
            conversation = history.without_reasoning(conversation)
        if conversation.log is not before:
            conversation = conversation.declaring(Declared(Cause.HISTORY_EDIT, Timing.IMPLIED))
        return conversation


def same_model(kind: Kind, one: str, other: str) -> bool:
    return one == other or normalise_model(kind, one) == normalise_model(kind, other)


def _unbinds_reasoning(old: Prefix | None, new: Prefix) -> bool:
    """Some models refuse reasoning that was written under another prompt, other tools or another model."""

    def binding(prefix: Prefix) -> tuple[str, ...]:
        return prefix.static, prefix.session, prefix.pin.rendered, prefix.settings.model

    return old is None or binding(old) != binding(new)
