"""Neither a client nor a push can send a Bedrock profile's requests to another part of the world."""

import pytest

from tests.support.world import SOUL, ok

SONNET, HAIKU = "anthropic.claude-sonnet-5-5", "anthropic.claude-haiku-4-5-20251001-v1:0"
ARN = "arn:aws:bedrock:eu-west-1:123456789012"
OWN, OTHER = (f"{ARN}:application-inference-profile/{name}" for name in ("a1", "b2"))
BASES = f'base_models = {{ "{OWN}" = "global.{SONNET}", "{OTHER}" = "{SONNET}", b2 = "{SONNET}" }}'
HELLO = [{"role": "user", "content": "Hello."}]


def each_way_in(world, model):
    """The replies to a client that names the model in a turn, and on both paths of the relay."""
    call = {"model": model, "max_tokens": 9, "messages": HELLO}
    return [
        world.post_turn(world.session(), "Hello.", model=model),
        world.http.post("/relay/default/v1/messages", json=call),
        world.http.post("/relay/default/v1/messages/count_tokens", json=call),
    ]


@pytest.mark.parametrize(
    ("own", "models", "allowed", "refused"),
    [
        (
            f"eu.{SONNET}",
            "",
            [f"eu.{HAIKU}", HAIKU],
            [f"global.{SONNET}", f"US.{SONNET}", f"{ARN}:inference-profile/global.{SONNET}", OTHER, "b2"],
        ),
        (f"eu.{SONNET}", f'models = ["global.{HAIKU}"]', [f"global.{HAIKU}"], [f"global.{SONNET}"]),
        (SONNET, "", [HAIKU], [f"eu.{SONNET}"]),
        (OWN, "", [OWN, HAIKU], [f"global.{SONNET}", OTHER]),
        (f"{ARN}:inference-profile/eu.{SONNET}", "", [f"eu.{HAIKU}"], [f"global.{SONNET}"]),
    ],
)
def test_a_client_stays_in_the_geography_of_the_profiles_model(world, bedrock, own, models, allowed, refused):
    bedrock.profile(f"{models}\n[relay]", BASES, model=own, region="eu-west-1")
    for model in refused:
        for reply in each_way_in(world, model):
            assert reply.status_code == 422 and "does not offer" in reply.text, (model, reply.url)
        ok(world.http.post("/sessions", json={"model": model}), 422)
    assert bedrock.requests == []
    for model in allowed:
        assert [reply.status_code for reply in each_way_in(world, model)] == [200] * 3, model
    assert len(bedrock.requests) == 3 * len(allowed)


def test_a_session_on_its_fallback_cannot_choose_a_geography_for_its_return(world, bedrock):
    fallback = f'[fallback.provider]\nkind = "anthropic"\nbase_url = "{world.sim_url}"'
    bedrock.profile(provider=f'retries = 0\n[fallback]\nmodel = "claude-sonnet-5-5"\n{fallback}')
    bedrock.refuse(503, {"message": "Busy."}, x_amzn_errortype="ServiceUnavailableException")
    assert world.turn(session := world.session(), "One.")["model"] == "claude-sonnet-5-5"
    assert ok(world.post_turn(session, "Two.", model=f"global.{SONNET}"), 422)["code"] == "model_not_allowed"


def test_a_push_cannot_change_where_requests_go_or_what_guards_them(world, bedrock):
    guardrail = 'headers = { x-amzn-bedrock-guardrailidentifier = "ours" }'
    bedrock.profile(provider=f'{guardrail}\n[fallback]\nmodel = "global.{HAIKU}"')
    world.session()
    good = (world.home / "profiles/default/profile.toml").read_text()

    def push(text):
        return world.http.put("/profiles/default", json={"files": {"SOUL.md": SOUL, "profile.toml": text}})

    for text, key in (
        (good.replace('"us.', '"global.'), "the geography of model"),
        (f'models = ["global.{HAIKU}"]\n{good}', "the geography of models"),
        (good.replace('"global.', '"eu.'), "the geography of fallback.model"),
        (f'{good}[judge]\nmodel = "global.{HAIKU}"', "the geography of judge.model"),
        (f'toolsets = ["memory"]\n{good}[review]\nmodel = "{OTHER}"', "the geography of review.model"),
        (good.replace(guardrail, ""), "provider.headers"),
        (
            good.replace(guardrail, f'{guardrail}\nbase_models = {{ "meta.llama3" = "claude-haiku-4-5" }}'),
            "provider.base_models",
        ),
        (
            good.replace(guardrail, f"{guardrail}\nextra.amazon-bedrock-guardrailConfig.tagSuffix = 'x'"),
            "provider.extra.amazon-bedrock-guardrailConfig",
        ),
    ):
        assert f"change {key}. " in ok(push(text), 403)["detail"]
    ok(push(f'models = ["us.{SONNET}", "{HAIKU}"]\n{good.replace(SONNET, HAIKU)}'))


def test_an_earlier_version_cannot_bring_back_a_geography_that_the_profile_has_left(world, bedrock):
    def refresh_to(prefix, **request):
        bedrock.profile(model=f"{prefix}.{SONNET}", region="eu-west-1")
        return ok(world.http.post("/refresh", json={"mode": "next_turn", **request}))

    def is_in_europe():
        world.turn(world.session(), "Hello.")
        return f"/model/eu.{SONNET}/" in bedrock.requests[-1].target

    first = refresh_to("global")
    tried = refresh_to("eu", percent=10)
    ok(world.http.post(f"/refresh/{tried['epoch']}/rollback"))  # the stable version never stopped serving

    moved = refresh_to("eu")
    for refused in (
        world.http.post(f"/refresh/{moved['epoch']}/rollback"),
        world.http.post("/refresh", json={"version": first["version"]}),
        world.http.post("/refresh", json={"version": first["version"], "session_id": world.session()}),
    ):
        assert ok(refused, 409)["code"] == "leaves_geography"
    assert is_in_europe()

    mistake = refresh_to("global")
    ok(world.http.post(f"/refresh/{mistake['epoch']}/rollback"))
    assert is_in_europe()


def test_the_geography_holds_where_the_newest_settings_do_not_fit_the_earlier_version(world, bedrock):
    def refresh_to(prefix, settings, **request):
        bedrock.profile(settings, model=f"{prefix}.{SONNET}", region="eu-west-1")
        world.session()  # which publishes the edit
        return ok(world.http.post("/refresh", json={"mode": "next_turn", **request}))["epoch"]

    reviewed = 'toolsets = ["memory"]\n[review]'
    refresh_to("global", "toolsets = []")
    ok(world.http.post(f"/refresh/{refresh_to('eu', reviewed, percent=10)}/rollback"))

    moved = refresh_to("eu", f"max_steps = 5\n{reviewed}")
    refused = world.http.post(f"/refresh/{moved}/rollback")
    world.turn(world.session(), "Hello.")
    assert f"/model/eu.{SONNET}/" in bedrock.requests[-1].target
    assert ok(refused, 409)["code"] == "leaves_geography"


def test_a_canary_can_be_rolled_back_after_an_edit_that_only_fits_the_candidate(world, bedrock):
    bedrock.profile("toolsets = []", model=f"global.{SONNET}", region="eu-west-1")
    ok(world.http.post("/refresh", json={"mode": "next_turn"}))
    bedrock.profile('toolsets = ["memory"]', model=f"eu.{SONNET}", region="eu-west-1")
    canary = ok(world.http.post("/refresh", json={"mode": "next_turn", "percent": 10}))
    bedrock.profile('toolsets = ["memory"]\n[review]', model=f"eu.{SONNET}", region="eu-west-1")
    world.session()
    ok(world.http.post(f"/refresh/{canary['epoch']}/rollback"))


def test_a_push_may_still_set_the_headers_and_models_of_another_kind(world):
    world.profile()
    world.session()
    world.profile("other", model=f"global.{SONNET}", provider=f'headers = {{ x-team = "a" }}\n{BASES}')
    text = (world.home / "profiles/other/profile.toml").read_text()
    ok(world.http.put("/profiles/default", json={"files": {"SOUL.md": SOUL, "profile.toml": text}}))
