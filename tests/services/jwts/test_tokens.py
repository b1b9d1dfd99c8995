"""The checks of a token and of a key set, without a service."""

import base64
import hmac
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

from app.errors import Problem
from app.services.jwts import tokens
from app.services.jwts.fetching import IssuerError, keys_url_in, signing_keys
from app.values.profile import UsersConfig

ISSUER = "https://login.shop.example/"
CLAIMS = {"iss": ISSUER, "aud": "chat", "sub": "auth0|ann", "exp": 2**33}
PROFILES = {"support": UsersConfig(tenant="shop", issuer=ISSUER, audience="chat")}


@pytest.fixture(scope="module")
def key():
    return rsa.generate_private_key(65537, 2048)


def published(key, algorithm="RS256", **members):
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True) | members


def encoded(*parts):
    raw = (part if isinstance(part, bytes) else json.dumps(part).encode() for part in parts)
    return ".".join(base64.urlsafe_b64encode(part).rstrip(b"=").decode() for part in raw)


def outcome(text, *members):
    """Return "accepted", "unsigned by these keys", or the detail of the refusal."""
    try:
        token = tokens.read(text, {ISSUER})
        tokens.meant_for(token, PROFILES)
    except Problem as problem:
        assert (problem.status, problem.code) == (401, "invalid_token")
        return problem.detail
    signed = tokens.is_signed_by(token, signing_keys({"keys": list(members)}))
    return "accepted" if signed else "unsigned by these keys"


def test_each_claim_is_checked_and_a_refusal_names_it_without_quoting_it(key):
    now = time.time()
    for changes, expected in (
        ({}, "accepted"),
        ({"aud": ["SECRET", "chat"], "iat": now + 600, "jti": 7}, "accepted"),
        ({"nbf": now + 4}, "accepted"),
        ({"exp": now - 6}, "has expired"),
        ({"nbf": now + 600}, "not valid yet"),
        *(({name: None}, f"has no `{name}`") for name in CLAIMS),
        *(({"exp": exp}, "not a well-formed") for exp in ("SECRET", [], float("nan"), float("inf"))),
        *(({"sub": sub}, "`sub`") for sub in ("", " ", "SECRET\n", "\ud800", "s" * 256, 7, ["SECRET"])),
        *(({"iss": iss}, "`iss` is not") for iss in (ISSUER[:-1], ISSUER + "SECRET", "\ud800", [ISSUER])),
        *(({"aud": aud}, "`aud` is not") for aud in ("SECRET chat", "cha", [], ["SECRET"], [["chat"]])),
        ({"\ud800": 1, "exp": 0}, "This token"),
        ({"groups": "SECRET" * 3000}, "longer than 16,384"),
    ):
        claims = {name: value for name, value in (CLAIMS | changes).items() if value is not None}
        found = outcome(jwt.api_jws.encode(json.dumps(claims).encode(), key, "RS256"), published(key))
        assert expected in found, changes
        assert "SECRET" not in found and "shop" not in found


def test_a_forged_or_malformed_token_is_refused(key):
    pem = key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    with_hmac = encoded({"alg": "HS256"}, CLAIMS)
    header, _, signature = jwt.encode(CLAIMS, key, "RS256").split(".")
    own = ec.generate_private_key(ec.SECP256R1())
    for text, expected in (
        (f"{with_hmac}.{encoded(hmac.digest(pem, with_hmac.encode(), 'sha256'))}", "must be signed with"),
        *((encoded({"alg": alg}, CLAIMS, b""), "must be signed with") for alg in ("none", None, ["RS256"])),
        (encoded({"alg": "RS256"}, CLAIMS, b""), "unsigned by"),
        (f"{header}.{encoded(CLAIMS | {'sub': 'bob'})}.{signature}", "unsigned by"),
        (jwt.encode(CLAIMS, own, "ES256", {"jwk": published(own, "ES256")}), "unsigned by"),
        (encoded({"alg": "RS256", "kid": ["a"]}, CLAIMS, b"x"), "not a well-formed"),
        (encoded({"alg": "RS256", "crit": ["new"], "new": 1}, CLAIMS, b"x"), "not a well-formed"),
        (encoded({"alg": "RS256"}, b"[" * 9000, b"x"), "not a well-formed"),
        (encoded({"alg": "RS256"}, [], b"x"), "not a well-formed"),
        ("eyé.é.é", "not a well-formed"),
        (encoded({"alg": "dir", "enc": "A256GCM"}, b"", b"a", b"b", b"c"), "is encrypted"),
    ):
        assert tokens.is_jwt(text)
        assert expected in outcome(text, published(key)), text


def test_a_key_verifies_only_the_algorithms_that_it_is_for(key):
    curves = {"ES256": ec.SECP256R1(), "ES384": ec.SECP384R1(), "ES512": ec.SECP521R1()}
    signers = [(name, key) for name, kind in tokens.ALGORITHMS.items() if kind == "RSA"]
    signers += [(name, ec.generate_private_key(curve)) for name, curve in curves.items()]
    signers += [("EdDSA", ed25519.Ed25519PrivateKey.generate()), ("EdDSA", ed448.Ed448PrivateKey.generate())]
    for name, signer in signers:
        text = jwt.encode(CLAIMS, signer, name, {"kid": "a"})
        assert outcome(text, published(signer, name, kid="a", alg=name)) == "accepted"
        assert outcome(text, published(signer, name)) == "accepted"  # Entra's keys state no algorithm
        assert outcome(text, published(signer, name, kid="b")) != "accepted"
        other = "PS256" if name == "RS256" else "RS256"
        assert outcome(text, published(signer, name, alg=other)) != "accepted"


def test_what_cannot_prove_a_signature_is_left_out_of_a_key_set(key):
    curve = published(ec.generate_private_key(ec.SECP256R1()), "ES256")
    useless = [
        published(key, use="enc", alg="RSA-OAEP"),  # as in every set of Keycloak's
        published(key, use="enc"),
        published(key, key_ops=["encrypt"]),
        published(rsa.generate_private_key(65537, 1024)),
        jwt.algorithms.RSAAlgorithm.to_jwk(key, as_dict=True) | {"key_ops": ["sign", "verify"]},
        {"kty": "oct", "k": "c2VjcmV0", "alg": "HS256"},
        *(published(key, n=n) for n in (None, 7, "", "é", [])),
        *(curve | changes for changes in ({"alg": "ES384"}, {"x": curve["y"]}, {"crv": []}, {"y": None})),
        *({"kty": kind} for kind in ("RSA", "EC", "OKP", [])),
        "key",
    ]
    kept = signing_keys({"keys": [*useless, published(key, kid="good", alg="RS256", use="sig")]})
    assert [(key.key_id, key.algorithm_name) for key in kept] == [("good", "RS256")]
    assert signing_keys({"keys": {"a": 1}}) == ()


def test_a_discovery_document_must_name_its_issuer_and_a_secure_address():
    elsewhere = "https://keys.example/jwk"  # Firebase keeps its keys on another host
    assert keys_url_in({"issuer": ISSUER, "jwks_uri": elsewhere}, ISSUER, "it") == elsewhere
    for document, expected in (
        ({"issuer": ISSUER[:-1], "jwks_uri": elsewhere}, "names the issuer 'https://login.shop.example', "),
        ({"issuer": ISSUER}, "must be an http or https URL"),
        ({"issuer": ISSUER, "jwks_uri": "http://keys.example/jwk"}, "must be an https URL"),
        ({"issuer": ISSUER, "jwks_uri": "http://127.0.0.1:1/jwk"}, "is on this machine"),
    ):
        with pytest.raises(IssuerError, match=expected):
            keys_url_in(document, ISSUER, "it")
