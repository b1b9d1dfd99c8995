"""Turns a client's input into the messages that the model sees and the lines that the transcript shows."""

import asyncio
from collections.abc import Mapping

from app.services import prompt
from app.services.conversation import inline_system
from app.services.conversation.conversations import Conversation
from app.services.conversation.hooks import Hooks
from app.services.conversation.messages import transcript_of, with_tags_escaped
from app.services.conversation.text_files import open_all, readable, work_in
from app.services.prefix import instructions
from app.services.prefix.boundary import BoundaryResult
from app.services.profiles.service import Profiles
from app.services.runtime.heavy import off_loop
from app.services.tools import rounds
from app.services.turns.request import TurnRequest
from app.values.base import Value
from app.values.messages import Message, Part, Role, Text, text_tokens
from app.values.sessions import TranscriptMessage
from app.values.turns import TurnInput

_USUAL_IMAGE_TOKENS = 1000


class PreparedInput(Value):
    """What a turn's first request adds to the log. Its later requests add only tool results."""

    input: TurnInput = TurnInput()
    earlier: tuple[Message, ...] = ()
    block: str = ""
    """The context block."""
    update: str = ""
    """A note on changed instructions, from an `append` refresh."""
    noted: tuple[int, str] | None = None
    """The epoch and version that the model knows of once `update` is in the log."""
    noted_instructions: str | None = None
    """The session's own instructions, as the model knows them once `update` is in the log."""
    speaker: str = ""
    has_trailing_system: bool = False

    @property
    def work(self) -> int:
        """The work that `messages` takes, as a number of bytes."""
        return work_in(_parts(self.input, self.earlier))

    def messages(self, conversation: Conversation, *, system_messages: bool) -> list[Message]:
        """Return the messages to send. Each attempt makes them anew, since its model may have changed."""
        found = rounds.closing_messages(conversation.state, self.input.results)
        earlier = map(with_tags_escaped, inline_system.sendable(self.earlier))
        found += (inline_system.fitting(message, system_messages=system_messages) for message in earlier)
        blocks = [self.block] if self.block else []
        # Providers refuse two system messages in a row.
        as_message = system_messages and not self.has_trailing_system
        if self.update and not as_message:
            blocks = [prompt.with_note(self.block, self.update)]
        said = with_tags_escaped(Message(Role.USER, self.input.parts))
        if parts := (*map(Text, blocks), *said.parts):
            found.append(Message(Role.USER, parts, prompt.escape_service_tags(self.speaker)))
        if self.update and as_message:
            found.append(Message.of(Role.SYSTEM, self.update))
        return found

    def transcript(self, conversation: Conversation) -> list[TranscriptMessage]:
        lines = rounds.closing_lines(conversation.state, self.input.results)
        lines += [line for message in self.earlier for line in transcript_of(message)]
        if self.input.parts:
            lines += [
                line.replace(context=line.context | self.input.context, client_id=self.input.client_id)
                for line in transcript_of(Message(Role.USER, self.input.parts, self.speaker))
            ]
        return lines

    def line_count(self, conversation: Conversation) -> int:
        """Count the lines of `transcript` without making them, since that reads their files."""
        unshown = sum([not opened.shown for opened in conversation.state.round])
        earlier = sum([len(each.results) if each.role is Role.TOOL else 1 for each in self.earlier])
        return unshown + earlier + bool(self.input.parts)

    @property
    def ends_with_user(self) -> bool:
        """Whether the last line of `transcript` is the user's."""
        return bool(self.input.parts or (self.earlier and self.earlier[-1].shown_as is Role.USER))


async def incoming_tokens(request: TurnRequest) -> int:
    """Read the request's files, and estimate the size of its input."""
    await open_all(_parts(request.input, request.extra.earlier))
    return await off_loop(work_in(_parts(request.input)), _tokens, request.input)


def _parts(given: TurnInput, earlier: tuple[Message, ...] = ()) -> list[Part]:
    parts = list(given.parts)
    for result in (*given.results, *(result for message in earlier for result in message.results)):
        parts += result.parts
    return parts + [part for message in earlier for part in message.parts]


def _tokens(given: TurnInput) -> int:
    """Estimate the input's tokens. An image or a PDF gets a usual size, since this can refuse a turn."""
    parts = _parts(given)
    texts = [part.text for part in map(readable, parts) if isinstance(part, Text)]
    return text_tokens(*texts, str(given.context or "")) + _USUAL_IMAGE_TOKENS * (len(parts) - len(texts))


def _size(context: Mapping[str, object]) -> int:
    return sum([len(value) for value in context.values() if isinstance(value, str)])


async def prepare_input(
    boundary: BoundaryResult, request: TurnRequest, hooks: Hooks, profiles: Profiles, now: float
) -> PreparedInput:
    conversation, given, extra = boundary.conversation, request.input, request.extra
    if not given.parts:
        block = await off_loop(_size(given.context), prompt.context_block, given.context, extra.notes)
        return PreparedInput(given, extra.earlier, block)

    state, facts = conversation.state, prompt.clock_facts(conversation.pinned_version.config, now)
    for hook in hooks.context:
        facts |= await hook(conversation, Message(Role.USER, given.parts).text)
    notes = [state.opening_note, *extra.notes] if state.opening_note else extra.notes
    block = await off_loop(_size(given.context), prompt.context_block, facts | given.context, notes)
    prepared = PreparedInput(
        given, extra.earlier, block, speaker=extra.speaker, has_trailing_system=bool(extra.trailing_system)
    )

    return await with_update(prepared, boundary, profiles)


async def with_update(prepared: PreparedInput, boundary: BoundaryResult, profiles: Profiles) -> PreparedInput:
    """Add the note on changed instructions that is due, the profile's or the session's own."""
    prepared = await _noting_version(prepared, boundary, profiles)
    if (change := instructions.to_note(boundary.conversation.setup)) is None:
        return prepared
    note = await asyncio.to_thread(prompt.change_note, *change)
    return prepared.replace(
        update="\n\n".join(filter(None, (prepared.update, note))), noted_instructions=change[1]
    )


async def _noting_version(
    prepared: PreparedInput, boundary: BoundaryResult, profiles: Profiles
) -> PreparedInput:
    """Add a note on the profile's new version, if one is due.

    Notes stay in the history, so once there is one, each later prompt has to supersede it with another.
    """
    conversation, state, pending = boundary.conversation, boundary.conversation.state, boundary.pending
    profile = conversation.session.profile
    if pending is not None and pending.newest_append > state.noted_epoch:
        epoch, wanted = pending.epoch, await profiles.version(profile, pending.version)
    elif state.noted_version is not None and state.applied_epoch > state.noted_epoch:
        epoch, wanted = state.applied_epoch, conversation.pinned_version
    else:
        return prepared
    known = await profiles.version(profile, state.noted_version or conversation.pinned_version.id)
    return prepared.replace(update=await profiles.diffs.note(known, wanted), noted=(epoch, wanted.id))
