"""The host behind each `kind` that a profile can name."""

from app.providers.hosts import betas
from app.providers.hosts.host import PRINTABLE_IDS, ChatQuirks, Host
from app.values.profile import Kind

SIMULATOR_URL = "http://simulator.invalid"
"""The address of the simulator that runs inside this process. The name can never resolve."""
SIMULATOR_MODEL = "simulator"

_ANTHROPIC = Host(
    wire="anthropic",
    default_model="claude-sonnet-5-5",
    address="https://api.anthropic.com",
    key_variable="ANTHROPIC_API_KEY",
    key_header="x-api-key",
    vendor="anthropic",
    price_list="anthropic",
    fetches_documents=True,
)
_CLOUD = Host(wire="anthropic", default_model="", vendor="anthropic", fetches_images=False, cloud=True)
_HOSTS = {
    Kind.ANTHROPIC: _ANTHROPIC,
    Kind.BEDROCK: _CLOUD.replace(
        default_model="anthropic.claude-sonnet-5-5",  # with a prefix, it would leave the profile's region
        key_variable="AWS_BEARER_TOKEN_BEDROCK",
        betas=betas.BEDROCK,
    ),
    Kind.VERTEX: _CLOUD.replace(default_model="claude-sonnet-5-5", price_list="google", betas=betas.VERTEX),
    Kind.OPENAI: Host(
        wire="responses",
        default_model="gpt-6.2-sol",
        address="https://api.openai.com/v1",
        key_variable="OPENAI_API_KEY",
        vendor="openai",
        price_list="openai",
        fetches_documents=True,
    ),
    Kind.OPENAI_COMPATIBLE: Host(wire="chat", default_model="default", call_ids=PRINTABLE_IDS),
    Kind.OPENROUTER: Host(
        wire="chat",
        default_model="anthropic/claude-sonnet-5.5",
        address="https://openrouter.ai/api/v1",
        key_variable="OPENROUTER_API_KEY",
        price_list="openrouter",
        aggregator=True,
        session_header="x-session-id",
        call_ids=PRINTABLE_IDS,
        fetches_documents=True,
        chat=ChatQuirks(text_as_parts=True, renames_max_tokens=True, signature_in_details=True),
    ),
    Kind.DEEPSEEK: Host(
        wire="chat",
        default_model="deepseek-v4-pro",
        address="https://api.deepseek.com",
        key_variable="DEEPSEEK_API_KEY",
        vendor="deepseek",
        price_list="deepseek",
        call_ids=PRINTABLE_IDS,
        chat=ChatQuirks(requires_reasoning_content=True, renames_max_tokens=True),
    ),
    Kind.SIMULATOR: _ANTHROPIC.replace(
        default_model=SIMULATOR_MODEL, address=SIMULATOR_URL, key_variable=None
    ),
}


def host_for(kind: Kind) -> Host:
    return _HOSTS[kind]
