"""What `warmprefix check` says of `[users]`."""

from app.services.checkup.users import about_users
from app.values.profile import ProfileConfig


def test_a_live_check_tries_the_issuer_before_it_pays_for_a_call(warmprefix, world, issuer):
    world.profile(toml=issuer.users_table())
    assert "without a cap" in warmprefix("check").ok
    assert issuer.requests == []

    world.profile(toml=issuer.users_table(issuer=issuer.url[:-1]))
    error = warmprefix("check", "--live").error
    assert f"names the issuer '{issuer.url}', but the profile has '{issuer.url[:-1]}'" in error
    world.profile(toml=issuer.users_table(jwks_url=issuer.url + "jwks"))
    assert "/jwks answered with status 404" in warmprefix("check", "--live").error
    assert world.sim.requests == []

    world.write("profile.toml", issuer.users_table())
    assert f"live: the issuer has keys for ES256 at {issuer.url}keys" in warmprefix("check", "--live").ok


def test_a_likely_mistake_gets_one_warning():
    sound = {"tenant": "shop", "issuer": "https://shop.eu.auth0.com/", "audience": "chat"}
    for users, expected in (
        (sound, None),
        ({"turns_per_minute": 5}, None),
        ({"approve": True}, "approve but no issuer"),
        (sound | {"issuer": "https://shop.eu.auth0.com"}, "ends with a slash"),
        (sound | {"issuer": "https://id.example/.well-known/jwks.json"}, "a document's address"),
    ):
        found = list(about_users(ProfileConfig(users=users, budget={"user_daily_usd": 1})))
        assert [expected in text for text in found] == ([True] if expected else []), users
    # A new chat starts the first of these caps again, and one user can spend all of the second.
    [warning] = about_users(ProfileConfig(users=sound, budget={"session_usd": 1, "daily_usd": 9}))
    assert "user_daily_usd" in warning
