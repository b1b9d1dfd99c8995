"""The OpenAI-compatible endpoint: clients resend everything, and providers get only what is new."""

from app.services.chat.request import ChatRequest
from app.services.chat.service import Chat, no_such_model

__all__ = ["Chat", "ChatRequest", "no_such_model"]
