"""Which `[users]` is in force, and who may change it."""

import asyncio

import pytest
from pydantic import ValidationError

from app.errors import Problem
from app.values.profile import ProfileConfig
from tests.support.world import SOUL, ok


def accepted(replica, token):
    """Return the settings by profile that accept the token, or the status of its refusal."""
    try:
        return replica.run(replica.services.jwts.verify(token)).profiles
    except Problem as problem:
        return problem.status


def test_a_token_opens_the_profiles_that_name_its_issuer_audience_and_keys(world, issuer, monkeypatch):
    monkeypatch.setattr("app.services.jwts.keys.FETCH_SECONDS", 0)
    world.write("profile.toml", "modle = 1\n" + issuer.users_table(), profile="support")
    with pytest.raises(Problem) as refused:
        world.run(world.services.jwts.verify(issuer.token()))
    assert refused.value.status == 401 and "warmprefix check" in refused.value.detail
    world.profile("support", toml=issuer.users_table(audience=["shop", "support-chat"]))
    world.profile("staff", toml=issuer.users_table(audience="staff", jwks_url=issuer.url + "keys"))
    world.profile("other-keys", toml=issuer.users_table(jwks_url=issuer.url + "missing"))
    world.profile("other-issuer", toml=issuer.users_table(issuer=issuer.url + "other"))
    world.clock.advance(1)
    assert list(accepted(world, issuer.token(aud="staff"))) == ["staff"]
    assert issuer.requests == ["/keys"]
    assert list(accepted(world, issuer.token())) == ["support"]
    assert list(accepted(world, issuer.token(aud=["shop", "staff"]))) == ["staff", "support"]

    # Only the request that reads the profiles again waits for that.
    async def two_at_once():
        reader = asyncio.create_task(world.services.jwts.in_force())
        await asyncio.sleep(0)
        await world.services.jwts.verify(issuer.token(aud="staff"))
        assert not reader.done()
        await reader

    world.clock.advance(1)
    world.run(two_at_once())


@pytest.mark.store
@pytest.mark.parametrize("publish", ["auto", "refresh"])
def test_no_rollback_or_old_session_brings_back_an_old_table(world, issuer, publish):
    top = f'publish = "{publish}"\n'
    old = top + issuer.users_table(audience="old", tenant="old", approve=True)
    world.profile(toml=old)
    other, session = world.replica(), world.session()
    first = ok(world.http.get(f"/sessions/{session}"))["version"]
    assert accepted(other, issuer.token(aud="old"))["default"].approve

    # The second version is taken back, and then tried by one session.
    world.profile(toml=old, soul=SOUL + "Be brief.")
    second = world.refresh()["version"]
    world.refresh(version=first)
    world.refresh(session_id=session, version=second)
    world.profile(toml=top + issuer.users_table(), soul=SOUL + "Be brief.")
    if publish == "refresh":
        world.refresh()
    world.clock.advance(1)

    for version in (None, second, first):
        if version:
            world.refresh(version=version)
        for replica in (world, other):
            assert accepted(replica, issuer.token(aud="old")) == 401
            users = accepted(replica, issuer.token())["default"]
            assert (users.tenant, users.approve) == ("acme", False)


def test_a_push_cannot_add_change_or_remove_the_table(world, issuer):
    def push(profile, toml):
        files = {"SOUL.md": SOUL} | ({} if toml is None else {"profile.toml": toml})
        return world.http.put(f"/profiles/{profile}", json={"files": files})

    table = 'publish = "refresh"\n' + issuer.users_table()
    world.write("profile.toml", table, profile="support")
    for profile, toml, key in (
        ("new", table, "users.issuer"),
        ("support", "max_steps = 3", "users.issuer"),
        ("support", issuer.users_table(issuer=issuer.url + "other"), "users.issuer"),
        ("support", issuer.users_table(jwks_url=issuer.url + "mine"), "users.jwks_url"),
        ("support", issuer.users_table(audience=["support-chat", "more"]), "users.audience"),
        ("support", issuer.users_table(tenant="rival"), "users.tenant"),
        ("support", issuer.users_table(approve=True), "users.approve"),
        ("support", issuer.users_table(turns_per_minute=1000), "users.turns_per_minute"),
    ):
        problem = ok(push(profile, toml), 403)
        assert problem["code"] == "push_not_allowed" and key in problem["detail"]
    for toml in (table, None):
        ok(push("support", toml))
        world.refresh(profile="support")
        assert list(accepted(world, issuer.token())) == ["support"]

    world.write("profile.toml", 'publish = "refresh"', profile="support")
    ok(world.http.post("/profiles/support/use-folder"))
    world.refresh(profile="support")
    assert accepted(world, issuer.token()) == 401


def test_an_unsafe_or_incomplete_table_is_an_error():
    sound = {"tenant": "shop", "issuer": "https://login.shop.example/", "audience": "chat"}
    for config, expected in (
        ({"users": sound | {"issuer": "http://login.shop.example/"}}, "must be an https URL"),
        ({"users": sound | {"jwks_url": "http://localhost.shop.example/"}}, "must be an https URL"),
        ({"users": sound | {"issuer": None}}, "needs an issuer"),
        ({"users": sound | {"audience": []}}, "needs an audience"),
        ({"users": sound | {"tenant": None}}, "needs a tenant"),
        ({"users": sound, "tenants": ["other"]}, "leaves out"),
    ):
        with pytest.raises(ValidationError, match=expected):
            ProfileConfig.model_validate(config)
    ProfileConfig.model_validate({"users": sound | {"issuer": "http://[::1]:8080"}, "tenants": ["shop"]})


def test_broken_files_are_logged_once_and_not_for_each_second_of_tokens(world, issuer, caplog):
    def faults_after_three_seconds():
        for _ in range(3):
            world.clock.advance(1)
            assert list(accepted(world, issuer.token())) == ["default"]
        return caplog.text.count("keeps version"), caplog.text.count("cannot be used")

    world.profile(toml=issuer.users_table())
    assert faults_after_three_seconds() == (0, 0)
    for name in ("default", "unfinished"):
        world.write("profile.toml", "modle = 1", profile=name)
    assert faults_after_three_seconds() == (1, 1)

    world.profile(toml=issuer.users_table())
    assert faults_after_three_seconds() == (1, 1)
    world.write("profile.toml", "modle = 1")
    assert faults_after_three_seconds() == (2, 1)
