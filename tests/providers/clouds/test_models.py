"""The clouds' names for a model give it its cache rules, its window and its price."""

import pytest

from app.providers import context_window, rates, traits
from app.values.profile import CacheConfig, Kind, Prices, ProviderConfig

ARN = "arn:aws:bedrock:eu-west-1:123456789012"
OWN = f"{ARN}:application-inference-profile/a1b2c3"
NAMED = {OWN: "claude-opus-5-5", f"{OWN}g": "global.anthropic.claude-opus-5-5"}
BEDROCK = ProviderConfig(kind="bedrock", region="eu-west-1", base_models=NAMED)
GLOBAL, REGIONAL = (
    ProviderConfig(kind="vertex", region=one, project="shop-prod") for one in ("global", "eu")
)


@pytest.mark.parametrize(
    ("provider", "name", "vendors", "factor"),
    [
        (BEDROCK, "global.anthropic.claude-sonnet-5-5", "claude-sonnet-5-5", 1),
        *[
            (BEDROCK, f"{area}anthropic.claude-sonnet-5-5", "claude-sonnet-5-5", 1.1)
            for area in ("", "us.", "eu.", "apac.", "jp.", "au.")
        ],
        (BEDROCK, "eu.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5", 1.1),
        (BEDROCK, "global.anthropic.claude-opus-4-6-v1", "claude-opus-4-6", 1),
        (BEDROCK, "us.anthropic.claude-opus-4-1-20250805-v1:0", "claude-opus-4-1", 1),
        (BEDROCK, "us.anthropic.claude-opus-5-6", "claude-opus-5-6", 1.1),
        (BEDROCK, f"{ARN}:inference-profile/eu.anthropic.claude-opus-5-5", "claude-opus-5-5", 1.1),
        (BEDROCK, OWN, "claude-opus-5-5", 1.1),
        (BEDROCK, f"{OWN}g", "claude-opus-5-5", 1),
        (GLOBAL, "claude-sonnet-5-5", "claude-sonnet-5-5", 1),
        (REGIONAL, "claude-sonnet-5-5", "claude-sonnet-5-5", 1.1),
        (REGIONAL, "claude-sonnet-5", "claude-sonnet-5", 1.1),
        (REGIONAL, "claude-haiku-4-5@20251001", "claude-haiku-4-5", 1.1),
        (GLOBAL, "claude-opus-4-5@20251101", "claude-opus-4-5", 1),
        (REGIONAL, "claude-opus-4-1@20250805", "claude-opus-4-1", 1),
        (REGIONAL, "claude-sonnet-4@20250514", "claude-sonnet-4-0", 1),
    ],
)
def test_a_clouds_name_stands_for_anthropics_model(provider, name, vendors, factor):
    ours, theirs = (
        traits(provider.kind, name, CacheConfig(), provider),
        traits(Kind.ANTHROPIC, vendors, CacheConfig()),
    )
    assert ours == theirs.replace(system_messages=False, takes_updates=False, takes_no_output=False)
    assert (ours.lifetime, ours.markers) == (300, True)
    assert (
        context_window(provider.kind, name, provider) == context_window(Kind.ANTHROPIC, vendors) is not None
    )

    price, listed = (
        rates(provider.kind, name, None, 3600, provider),
        rates(Kind.ANTHROPIC, vendors, None, 3600),
    )
    for part in ("input", "cached", "short_write", "cache_write", "output"):
        assert getattr(price.tier(0), part) == pytest.approx(getattr(listed.tier(0), part) * factor), part


def test_opus_4_7_needs_a_longer_prompt_on_bedrock():
    assert traits(Kind.BEDROCK, "us.anthropic.claude-opus-4-7", CacheConfig()).min_tokens == 4096
    assert traits(Kind.VERTEX, "claude-opus-4-7", CacheConfig()).min_tokens == 2048


def test_a_profiles_own_prices_get_no_surcharge():
    stated = rates(Kind.VERTEX, "claude-sonnet-5-5", Prices(input=1, output=2), 300, REGIONAL)
    assert (stated.tier(0).input, stated.tier(0).output) == (1, 2)


def test_gpt_on_bedrock_costs_more_in_a_region_too():
    everywhere, here = (rates(Kind.OPENAI, f"{area}openai.gpt-6.2-sol", None, 0) for area in ("global.", ""))
    assert here.tier(0).input == pytest.approx(everywhere.tier(0).input * 1.1)
