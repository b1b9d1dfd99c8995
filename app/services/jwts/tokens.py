"""Has PyJWT check a token, and words its refusals so that they quote neither the token nor a profile."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from app.errors import InvalidToken
from app.values.base import Value
from app.values.profile import UsersConfig

if TYPE_CHECKING:
    from jwt import PyJWK
    from jwt.types import Options

MAX_TOKEN_LENGTH = 16_384
LEEWAY_SECONDS = 5
"""How far the issuer's clock may be from this machine's."""
ALGORITHMS = {
    **dict.fromkeys(("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"), "RSA"),
    **dict.fromkeys(("ES256", "ES384", "ES512"), "EC"),
    "EdDSA": "OKP",
}
"""The algorithms that a token may be signed with, and the type of key that each takes."""
_MAX_USER_LENGTH = 255
_CLAIMS: Options = {
    "verify_signature": False,  # the claims say whose keys to try, so that comes last, in `is_signed_by`
    "require": ["iss", "sub", "aud", "exp"],
    "verify_iss": True,
    "verify_sub": True,
    "verify_exp": True,
    "verify_nbf": True,
}
_REFUSALS = {
    "ExpiredSignatureError": "This token has expired. Get a new one from the issuer.",
    "ImmatureSignatureError": "This token is not valid yet. Compare the issuer's clock with the service's.",
    "InvalidIssuerError": (
        "This token's `iss` is not the `issuer` of any usable profile. "
        "The two must match exactly, with any slash at the end."
    ),
    "InvalidSubjectError": f"This token's `sub` must be 1 to {_MAX_USER_LENGTH} printable characters.",
}
"""What the caller is told, by the name of PyJWT's error."""


class Token(Value):
    """What a JWT says of itself. None of it is proven until `is_signed_by` holds."""

    text: str
    algorithm: str
    key_id: str | None
    issuer: str
    user: str


def is_jwt(credential: str) -> bool:
    """Tell whether a credential has the shape of a JWT: an encoded `{`, and three parts or five."""
    return credential.startswith(("ey", "ew")) and credential.count(".") in (2, 4)


def read(text: str, issuers: Collection[str]) -> Token:
    """Parse a JWT, and check all but its audience and its signature. Raises InvalidToken."""
    import jwt

    if len(text) > MAX_TOKEN_LENGTH:
        raise InvalidToken(f"This token is longer than {MAX_TOKEN_LENGTH:,} characters.")
    if text.count(".") == 4:
        raise InvalidToken("This token is encrypted. Ask the issuer for a signed one, by naming an audience.")
    try:
        parts = jwt.decode_complete(text, options=_CLAIMS.copy(), issuer=issuers, leeway=LEEWAY_SECONDS)
    except jwt.MissingRequiredClaimError as missing:
        raise InvalidToken(f"This token has no `{missing.claim}`.") from None
    except jwt.PyJWTError as error:
        raise InvalidToken(
            _REFUSALS.get(type(error).__name__, "This token is not a well-formed JWT.")
        ) from None
    algorithm, user = parts["header"].get("alg"), parts["payload"]["sub"]
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        raise InvalidToken(f"This token must be signed with one of {', '.join(ALGORITHMS)}.")
    if not (user.strip() and user.isprintable() and len(user) <= _MAX_USER_LENGTH):
        raise InvalidToken(_REFUSALS["InvalidSubjectError"])
    return Token(text, algorithm, parts["header"].get("kid"), parts["payload"]["iss"], user)


def meant_for(token: Token, profiles: Mapping[str, UsersConfig]) -> dict[str, UsersConfig]:
    """Return the profiles that name the token's issuer and audience. Raises InvalidToken if there is none."""
    import jwt

    found = {}
    for name, users in profiles.items():
        if users.issuer == token.issuer:
            with suppress(jwt.PyJWTError):
                options: Options = {"verify_signature": False, "verify_aud": True}
                jwt.decode(token.text, options=options, audience=users.audience)
                found[name] = users
    if not found:
        raise InvalidToken(
            "This token's `aud` is not the `audience` of any usable profile that has its issuer."
        )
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
