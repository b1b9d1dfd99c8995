"""What `warmprefix check` says of a profile on Bedrock or Vertex."""

import sys

import pytest
from google.auth.exceptions import DefaultCredentialsError

from tests.support.clouds import PROJECT, Cloud
from tests.support.default_credentials import CHAINS


@pytest.fixture(params=["bedrock", "vertex"])
def cloud(request, world, monkeypatch):
    started = Cloud(world, request.param)
    for name, value in world.environ.items():
        monkeypatch.setenv(name, value)
    yield started
    started.stop()


def test_a_sound_profile_passes_and_only_a_live_check_calls_the_model(warmprefix, cloud):
    assert f"valid; {cloud.model} on {cloud.kind}" in warmprefix("check", "--strict").ok
    assert cloud.requests == []
    assert "a tool's result, streamed: answered" in warmprefix("check", "--live").ok


def test_a_wrong_region_is_an_error(warmprefix, cloud):
    other_clouds = {"bedrock": "us-east5", "vertex": "us-east-1"}[cloud.kind]
    nowhere = {"bedrock": "aws-global", "vertex": "us-east99"}[cloud.kind]
    for region, advice in (
        (nowhere, f'no region "{nowhere}"'),
        (other_clouds, f'no region "{other_clouds}". Set `region` to'),
        ("US East", 'must be a region, such as "us-east-1"'),
        ("x.example/", "must be a region"),
    ):
        cloud.profile(region=region)
        assert advice in warmprefix("check").error

    cloud.profile(region={"bedrock": "eu-west-1", "vertex": "us-central1"}[cloud.kind])
    if cloud.kind == "bedrock":
        assert 'begins with "us." cannot be called from eu-west-1' in warmprefix("check").error
    else:
        message = f"Publisher Model `projects/{PROJECT}/x` is not servable in region us-central1."
        cloud.refuse(400, {"error": {"code": 400, "status": "FAILED_PRECONDITION", "message": message}})
        error = warmprefix("check", "--live").error
        assert "check `model`, `region`" in error and "not servable in region us-central1" in error


def test_a_name_that_the_cloud_cannot_have_is_an_error_wherever_it_stands(warmprefix, cloud):
    wrong = {
        "bedrock": ("claude-haiku-4-5", "eu.anthropic.claude-opus-5-5"),
        "vertex": ("us.anthropic.claude-sonnet-5-5", "gemini-2.5-pro", "claude-haiku-4-5-20251001"),
    }
    for name in wrong[cloud.kind]:
        for settings in ({"model": name}, {"toml": f'models = ["{cloud.model}", "{name}"]'}):
            cloud.profile(**settings)
            assert f"[provider]: {name}: " in warmprefix("check").error


def test_missing_credentials_are_an_error_on_a_fallback_too(warmprefix, world, cloud, monkeypatch):
    def no_google_credentials(_):
        raise DefaultCredentialsError

    for chain, stand_in in zip(CHAINS, (lambda _: None, no_google_credentials), strict=True):
        monkeypatch.setattr(chain, stand_in)
    if cloud.kind == "vertex":
        (world.home / "service-account.json").write_text("[not a key")
        assert "does not name a readable file" in warmprefix("check").error
    for name in world.environ:
        monkeypatch.delenv(name)
    variable = {"bedrock": "AWS_ACCESS_KEY_ID", "vertex": "GOOGLE_APPLICATION_CREDENTIALS"}[cloud.kind]
    error = warmprefix("check").error
    assert "[provider]: The service has no" in error and variable in error

    world.profile(toml=f'[fallback]\nmodel = "{cloud.model}"\n{cloud.table("fallback.provider")}')
    assert "[fallback]: The service has no" in warmprefix("check").error


def test_a_missing_extra_is_an_error(warmprefix, cloud, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.auth" if cloud.kind == "bedrock" else "google.auth", None)
    assert f"pip install '.[{cloud.kind}]'" in warmprefix("check").error


def test_a_setting_that_cannot_work_is_named(warmprefix, world):
    bedrock, vertex = 'kind = "bedrock"\nregion = "us-east-1"\n', 'kind = "vertex"\nregion = "global"\n'
    local = f'base_url = "{world.sim_url}"\n'
    for provider, advice in (
        ('kind = "bedrock"', "needs a region"),
        (vertex, "needs a project"),
        (f'{vertex}project = "shop-prod/../other"', "must be a project's id"),
        (f'{bedrock}project = "shop-prod"', 'goes with the kind "vertex"'),
        ('kind = "anthropic"\nregion = "us-east-1"', "goes with the kinds"),
        (f'{bedrock}key_header = "x-api-key"', "only as a bearer token"),
        (f'{bedrock}base_url = "http://gateway.invalid"', "needs an https base_url"),
        (f'{bedrock}{local}api_key_env = "UNSET_KEY"', "UNSET_KEY is not set"),
        (f'{bedrock}[mcp.aws]\ncommand = ["true"]\npass_env = ["AWS_SECRET_ACCESS_KEY"]', "a key of its own"),
        (f'{bedrock}[mcp.a]\ncommand = ["true"]\npass_env = ["AWS_WEB_IDENTITY_TOKEN_FILE"]', "of its own"),
    ):
        world.write("profile.toml", f"[provider]\n{provider}")
        assert advice in warmprefix("check").error
    world.write("profile.toml", f'model = "claude-sonnet-5-5"\n[provider]\n{bedrock}{local}')
    assert 'such as "us.anthropic.claude-sonnet-5-5"' in warmprefix("check").error
