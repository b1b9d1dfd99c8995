"""Reads a JWT and checks it. Pure functions, whose errors quote neither the token nor a profile."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import msgspec

from app.errors import Problem
from app.values.base import Value
from app.values.profile import UsersConfig

if TYPE_CHECKING:
    from jwt import PyJWK

MAX_TOKEN_LENGTH = 16_384
LEEWAY_SECONDS = 5
"""How far the issuer's clock may be from this machine's."""
ALGORITHMS = {
    **dict.fromkeys(("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"), "RSA"),
    **dict.fromkeys(("ES256", "ES384", "ES512"), "EC"),
    "EdDSA": "OKP",
}
"""The algorithms that a token may be signed with, and the type of key that each takes."""

_Time = Annotated[float, msgspec.Meta(ge=0, le=1e18)]


class Refused(Problem):
    def __init__(self, detail: str) -> None:
        super().__init__(401, "invalid_token", detail)


class Claims(Value):
    iss: str
    sub: Annotated[str, msgspec.Meta(max_length=255)]
    aud: str | tuple[str, ...]
    exp: _Time
    nbf: _Time = 0


class Token(Value):
    """What a JWT says of itself. None of it is proven until `is_signed_by` holds."""

    text: str
    algorithm: str
    key_id: str | None
    claims: Claims


def is_jwt(credential: str) -> bool:
    """Tell whether a credential has the shape of a JWT: an encoded `{`, and three parts or five."""
    return credential.startswith(("ey", "ew")) and credential.count(".") in (2, 4)


def read(text: str, now: float) -> Token:
    """Parse a JWT, and make the checks that need neither a key nor a profile. Raises Refused."""
    import jwt

    if len(text) > MAX_TOKEN_LENGTH:
        raise Refused(f"This token is longer than {MAX_TOKEN_LENGTH:,} characters.")
    if text.count(".") == 4:
        raise Refused("This token is encrypted. Ask the issuer for a signed one, by naming an audience.")
    try:
        parts = jwt.decode_complete(text, options={"verify_signature": False})
    except jwt.PyJWTError:
        raise Refused("This token is not a well-formed JWT.") from None
    algorithm = parts["header"].get("alg")
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        raise Refused(f"This token must be signed with one of {', '.join(ALGORITHMS)}.")
    try:
        claims = msgspec.convert(parts["payload"], Claims)
    except (msgspec.ValidationError, UnicodeError) as error:
        cause = error if isinstance(error, msgspec.ValidationError) else "a name is not valid text"
        raise Refused(f"This token needs a valid `iss`, `sub`, `aud` and `exp`: {cause}.") from None
    if not claims.sub.strip() or not claims.sub.isprintable():
        raise Refused("This token's `sub` must be printable text that names a user.")
    # PyJWT's own checks of the time read the system's clock, and cannot be given another.
    if now >= claims.exp + LEEWAY_SECONDS:
        raise Refused("This token has expired. Get a new one from the issuer.")
    if now < claims.nbf - LEEWAY_SECONDS:
        raise Refused("This token is not valid yet. Compare the issuer's clock with the service's.")
    return Token(text, algorithm, parts["header"].get("kid"), claims)


def meant_for(claims: Claims, profiles: Mapping[str, UsersConfig]) -> dict[str, UsersConfig]:
    """Return the profiles that name the token's issuer and audience. Raises Refused if there is none."""
    of_issuer = {name: users for name, users in profiles.items() if users.issuer == claims.iss}
    if not of_issuer:
        raise Refused(
            "This token's `iss` is not the `issuer` of any profile. "
            "The two must match exactly, with any slash at the end."
        )
    audiences = {claims.aud} if isinstance(claims.aud, str) else set(claims.aud)
    found = {name: users for name, users in of_issuer.items() if not audiences.isdisjoint(users.audience)}
    if not found:
        raise Refused("This token's `aud` is not the `audience` of any profile that has its issuer.")
    return found


def is_signed_by(token: Token, keys: Iterable[PyJWK]) -> bool:
    """Tell whether one of the keys signed the token. Each key is for one algorithm only."""
    import jwt

    for key in keys:
        is_named = token.key_id is None or key.key_id in (None, token.key_id)
        if is_named and key.algorithm_name == token.algorithm:
            with suppress(jwt.PyJWTError):
                jwt.api_jws.decode_complete(token.text, key, [key.algorithm_name])
                return True
    return False
