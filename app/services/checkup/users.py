"""Finds what will keep a profile's users from signing in, or leave their spending without a cap."""

from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from app.services.jwts.fetching import discover, fetch_keys
from app.values.profile import ProfileConfig


def about_users(config: ProfileConfig) -> Iterator[str]:
    """Yield the warnings about `[users]` that need no request."""
    users = config.users
    if users.issuer is None:
        if users.approve:
            yield 'has [users] approve but no issuer. Ask for a token with "approve": true instead.'
        return
    if "/.well-known/" in users.issuer:
        yield "has a document's address as its [users] issuer. Give the `iss` of a token instead."
    if (urlsplit(users.issuer).hostname or "").endswith(".auth0.com") and not users.issuer.endswith("/"):
        yield "has a [users] issuer that no token will match, since Auth0's ends with a slash."
    if config.budget.user_daily_usd is None:
        yield "lets each user spend without a cap of their own. Set user_daily_usd under [budget]."


async def try_issuer(issuer: str, jwks_url: str | None, environ: Mapping[str, str]) -> str:
    """Fetch the issuer's keys as the service would, and say what was found. Raises IssuerError."""
    url = jwks_url or await discover(issuer, environ)
    algorithms = sorted({key.algorithm_name for key in await fetch_keys(url, environ)})
    return f"the issuer has keys for {', '.join(algorithms)} at {url}"
