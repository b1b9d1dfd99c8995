import re
from pathlib import Path

import pytest

from app.errors import BrokenProfile
from app.services.profiles.files.reader import read_profile
from app.store.profiles import stored_config
from app.values import profile
from app.values.profile import ProfileConfig

DOCS = Path(__file__).parents[4] / "docs/reference/profiles.md"
PROVIDER = '[provider]\nkind = "openai"\n'


def config(home, text, *known):
    (home / "profiles/p").mkdir(parents=True, exist_ok=True)
    (home / "profiles/p/profile.toml").write_text(text, "utf-8")
    return read_profile(home, "p", known).config


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("\n\nmodel = gpt", 3, "Text needs quotes"),
        ("model = \u201cgpt\u201d", 1, "curly quotes"),
        ('# modle\nmodle = "m"', 2, "Did you mean 'model'?"),
        ('[provider]\nknid = "openai"', 2, "Did you mean 'kind'?"),
        ('[mcp.a]\nurl = "http://h"\n[mcp.b]\ncomand = ["x"]', 4, "Did you mean 'command'?"),
        ('[client_tools."pick date"]', 1, "client_tools.pick date must be named with"),
        ("[client_tools.a]\nparamters = {}", 2, "Did you mean 'parameters'?"),
        ('[client_tools.a]\nparameters.type = "string"', 2, 'a JSON Schema of type "object"'),
        ('[client_tools.a.parameters]\nproperties.b.type = "text"', 2, "properties.b.type is not valid"),
        ("[client_tools.a.parameters]\ndefault = 2026-01-01", 2, "has no dates"),
        (PROVIDER + 'model = "m"', 3, "belongs above the first [table]"),
        ('base_url = "http://h"', 1, "belongs under [provider]"),
        ("\n[provider]\nretries = 1", 2, "provider.kind is required"),
        ('publish = "never"', 1, "must be 'auto' or 'refresh'"),
        ("max_steps = true", 1, "cannot be true or false"),
        ('model = " "', 1, "not blank"),
        ('cache.lifetime = "soon"', 1, "must be a duration"),
        ('timezone = "berlin"', 1, "Did you mean 'Europe/Berlin'?"),
        ('timezone = "localtime"', 1, "not a known time zone"),
        ('[reset]\ndaily_at = "24:00"', 2, "time of day"),
        ('model = "m"\ntoolsets = [\n"skills",\n"memroy",\n]\nmax_steps = 1', 2, "Did you mean 'memory'?"),
        (PROVIDER + 'base_url = "localhost:8080"', 3, "http or https URL"),
        (PROVIDER + 'base_url = ["http://a", "http://b:port"]', 3, "http or https URL"),
        (PROVIDER + 'base_url = "https://me:SECRET@h"', 3, "credentials"),
        (PROVIDER + 'base_url = "https://h?key=SECRET"', 3, "no query"),
        (PROVIDER + 'api_key_env = "sk-SECRET"', 3, "name of an environment variable"),
        ('[provider]\nkind = "openai-compatible"', 1, "needs a base_url"),
        (PROVIDER + "[provider.extra]\ntop_k = 1\nstream = true", 5, "extra.stream is set by the service"),
        (PROVIDER + "extra = { a = { b = 2026-01-01 } }", 3, "must be JSON"),
        (PROVIDER + "extra = { a = nan }", 3, "must be JSON"),
        (PROVIDER + 'headers = { a = "SECRET\\r\\nb: c" }', 3, "on one line"),
        (PROVIDER + 'headers = { Authorization = "SECRET" }', 3, "use api_key_env"),
        (PROVIDER + "max_output_tokens = 100\ncontext_window = 100", 3, "below context_window"),
        ("[mcp.a]\ntimeout = 1", 1, "exactly one of command and url"),
        ('[mcp.a]\nurl = "http://h"\ncommand = ["x"]', 1, "exactly one of command and url"),
        ('[mcp.a]\ncommand = "python x.py"', 2, "must be a list"),
        ('[mcp.a]\ncommand = ["x"]\npass_env = ["OPENAI_API_KEY"]', 3, "a key of its own"),
        ('[mcp.a]\ncommand = ["x"]\npass_env = ["AWS_BEARER_TOKEN_BEDROCK"]', 3, "a key of its own"),
        ('[mcp.a]\nurl = "http://h"\ntoken_env = "AWS_BEARER_TOKEN_BEDROCK"', 3, "a key of its own"),
        ('[mcp.a]\nurl = "http://h"\ntoken_env = "WARMPREFIX_API_KEYS"', 3, "a key of its own"),
        (PROVIDER + 'api_key_env = "K"\n[mcp.a]\ncommand = ["x"]\npass_env = ["K"]', 4, "a key of its own"),
        ('[mcp.client]\ncommand = ["x"]', 1, "built-in"),
        ('[mcp.skill_view]\ncommand = ["x"]', 1, "built-in"),
        ('model = "m"\n[review]', 2, 'needs "memory" or "skills"'),
    ],
)
def test_a_mistake_is_named_with_its_line_and_without_secrets(tmp_path, text, line, cause):
    with pytest.raises(BrokenProfile, match=re.escape(cause)) as caught:
        config(tmp_path, text)
    assert caught.value.members == {"file": "profiles/p/profile.toml", "line": line}
    assert "SECRET" not in caught.value.detail


def test_a_version_that_was_stored_before_a_provider_was_added_still_opens():
    stored = {"mcp": {"a": {"command": ["x"], "pass_env": ["AWS_BEARER_TOKEN_BEDROCK"]}}}
    assert stored_config(stored).mcp["a"].pass_env == ("AWS_BEARER_TOKEN_BEDROCK",)


def test_toolsets_may_come_from_servers_and_plugins(tmp_path):
    text = 'toolsets = ["a", "crm"]\n[mcp.a]\ncommand = ["x"]'
    assert config(tmp_path, text, "crm").toolsets == ("a", "crm")


@pytest.mark.parametrize("value", ['"4:30"', '"04:30"', "04:30:00"])
def test_a_time_of_day_has_one_stored_form(tmp_path, value):
    assert config(tmp_path, f"reset.daily_at = {value}").reset.daily_at == "04:30"


def test_settings_survive_being_stored(tmp_path):
    example = re.search(r"```toml\n(.*?)```", DOCS.read_text("utf-8"), re.DOTALL)[1]
    for text in (example, PROVIDER + "context_window = 2048"):
        read = config(tmp_path, text)
        stored = read.model_dump(mode="json", exclude_unset=True)
        loaded = ProfileConfig.model_validate(stored)
        assert loaded == read
        assert loaded.model_dump(mode="json", exclude_unset=True) == stored


def test_stored_settings_load_where_their_zone_and_plugins_are_unknown():
    stored = {"timezone": "Mars/Olympus", "toolsets": ["crm"]}
    assert ProfileConfig.model_validate(stored).model_dump(mode="json", exclude_unset=True) == stored


def test_every_key_is_documented():
    keys = {key for section in profile.Section.__subclasses__() for key in section.model_fields}
    documented = set(re.findall(r"(?m)(?:^\| `|^### `\[)(\w+)", DOCS.read_text("utf-8")))
    assert keys <= documented
