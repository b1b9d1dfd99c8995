"""Checks of single settings. A message follows the key's name and quotes no value, which may be secret."""

import json
import re
from datetime import time
from urllib.parse import urlsplit

from app.values.addresses import is_loopback

_ASSEMBLED_FIELDS = ("model", "messages", "input", "system", "instructions", "tools", "stream")
_TRANSPORT_HEADERS = ("connection", "content-length", "content-type", "host", "transfer-encoding")
_CREDENTIAL_HEADERS = ("api-key", "authorization", "cookie", "proxy-authorization", "x-api-key")
NOT_FOR_SERVERS = "cannot hand a provider's or the service's key to an MCP server; give it a key of its own"


def name(value: str) -> str:
    if not value.strip() or not value.isprintable():
        raise ValueError("must be a name: not blank, and on one line")
    return value.strip()


def variable(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", value):
        raise ValueError("must be the name of an environment variable, such as MY_KEY, and not its value")
    return value


def argument(value: str) -> str:
    if "\0" in value:
        raise ValueError("cannot hold a NUL character")
    return value


def http_url(value: str) -> str:
    try:
        url = urlsplit(value)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or " " in value or not value.isprintable():
        raise ValueError('must be an http or https URL, such as "https://example.com/v1"')
    if "@" in url.netloc:
        raise ValueError("must not hold credentials; keep them in an environment variable")
    return value


def base_url(value: str) -> str:
    """Check a provider's address. Only Azure's query is allowed, since another could hold a key."""
    if not re.fullmatch(r"[^?#]*(\?api-version=[A-Za-z0-9.-]+)?", http_url(value)):
        raise ValueError("must end with its path: no query but api-version, and no fragment")
    return value


def region(value: str) -> str:
    """Check a cloud's region, which becomes a part of a host name and of a path."""
    if not re.fullmatch(r"[a-z]{2,20}(-[a-z0-9]{1,20}){0,4}", value):
        raise ValueError('must be a region, such as "us-east-1" on Bedrock or "us-east5" on Vertex')
    return value


def project(value: str) -> str:
    """Check a Google Cloud project, which becomes a part of a path."""
    if not re.fullmatch(r"([a-z][a-z0-9.-]{1,62}:)?[a-z][a-z0-9-]{4,28}[a-z0-9]|[0-9]{1,20}", value):
        raise ValueError('must be a project\'s id or number, such as "my-project-123", and not its name')
    return value


def secure_url(value: str) -> str:
    """Check an address that signing keys come from. Whoever can alter its reply can sign in as anyone."""
    if not is_secure(http_url(value)):
        raise ValueError("must be an https URL; http is only for localhost")
    return value


def is_secure(address: str) -> bool:
    url = urlsplit(address)
    return url.scheme == "https" or is_loopback(url.hostname or "")


def key_header(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", value):
        raise ValueError("is not a valid header name")
    if value.lower() in _TRANSPORT_HEADERS:
        raise ValueError("is set by the service")
    return value.lower()


def header_name(value: str) -> str:
    if key_header(value) in _CREDENTIAL_HEADERS:
        raise ValueError("would store a credential in the database; use api_key_env and key_header")
    return value


def header_value(value: str) -> str:
    if not (value.isascii() and value.isprintable()) or value != value.strip():
        raise ValueError("must be printable ASCII on one line, with no space at either end")
    return value


def extra_name(value: str) -> str:
    if value in _ASSEMBLED_FIELDS:
        raise ValueError("is set by the service, so extra cannot set it")
    return value


def json_value(value: object) -> object:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("must be JSON, which has no dates, times, nan or inf") from None
    return value


def time_of_day(value: object) -> str:
    text = value.isoformat() if isinstance(value, time) else str(value)
    match = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::00)?", text.strip())
    if match is None:
        raise ValueError('must be a time of day from "00:00" to "23:59"')
    return f"{match[1]:0>2}:{match[2]}"
