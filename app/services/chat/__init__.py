"""The OpenAI-compatible endpoint: clients resend everything, and providers get only what is new."""

from app.services.chat.request import ChatRequest
from app.services.chat.service import ChatCompletions, problem_of
from app.services.chat.submission import no_such_model

__all__ = ["ChatCompletions", "ChatRequest", "no_such_model", "problem_of"]
