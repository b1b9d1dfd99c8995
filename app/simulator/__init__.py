"""A stand-in for Anthropic, OpenAI and self-hosted model servers.

It shares no code with the rest of the package, so that it can catch the package's mistakes.
"""

from app.simulator.recorded import Recorded
from app.simulator.script import Call, Fault, Reply
from app.simulator.server import Simulator

__all__ = ["Call", "Fault", "Recorded", "Reply", "Simulator"]
