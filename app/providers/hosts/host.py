"""Defines a host: one service that answers in a wire format, with its own address, key and quirks."""

import re
from typing import Literal
from urllib.parse import urlsplit

from app.values.base import Value
from app.values.messages import Attachment, Image

WireName = Literal["anthropic", "responses", "chat"]
PORTABLE_IDS = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""The ids of tool calls that every host takes."""
PRINTABLE_IDS = re.compile(r"[ !#-\[\]-~]{1,16384}")
"""Ids of any ASCII that JSON need not escape. Some gateways keep a reasoning signature in the id."""


class ChatQuirks(Value):
    """The ways in which a host's Chat Completions differ from everyone else's."""

    text_as_parts: bool = False
    """Text is always a list of parts, because only a part can carry a cache marker."""
    requires_reasoning_content: bool = False
    """With tools, an assistant message that has no `reasoning_content` is refused."""
    renames_max_tokens: bool = False
    """The host itself turns `max_tokens` into the name that OpenAI's reasoning models take."""
    signs_calls: bool = False
    """A tool call is refused without one of Gemini's signatures."""
    signature_in_details: bool = False
    """That signature is one of the message's `reasoning_details`, and not a member of the call."""


class Host(Value):
    wire: WireName
    default_model: str
    address: str | None = None
    """The default base URL, or None if the profile must give one."""
    key_variable: str | None = None
    key_header: str = "authorization"
    vendor: str | None = None
    """Who makes the models that it serves, if one company does."""
    price_list: str | None = None
    """The host's id in genai-prices."""
    aggregator: bool = False
    """It serves many vendors' models, each named `vendor/model`."""
    session_header: str | None = None
    """The header by which it keeps a conversation on one cache."""
    call_ids: re.Pattern[str] = PORTABLE_IDS
    """The ids of tool calls that it takes."""
    fetches_documents: bool = False
    """It takes a document as a link, for which Chat Completions itself has no field."""
    fetches_images: bool = True
    chat: ChatQuirks = ChatQuirks()
    cloud: bool = False
    """It wraps the Messages format in an API of its own, and lacks some of Anthropic's features."""
    betas: dict[str, str] = {}
    """The betas that a cloud takes from a relayed client, each with the cloud's name for it."""

    def fetches(self, link: Attachment) -> bool:
        """Whether it takes this kind of attachment as a link."""
        return self.fetches_images if isinstance(link, Image) else self.fetches_documents

    def owns(self, address: str) -> bool:
        """Whether `address` is the host's own, or one of its regional ones."""
        own = urlsplit(self.address or "").hostname
        return own is not None and f".{urlsplit(address).hostname}".endswith(f".{own}")
