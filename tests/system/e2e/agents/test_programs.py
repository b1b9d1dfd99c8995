"""Coding agents, unmodified, with the settings that the guide gives."""

import json

import pytest

from tests.support.client_runs import KEY, assert_works_alike


def turned_on(*names):
    return dict.fromkeys(names, "1")


@pytest.mark.parametrize("compact", [False, True])
def test_claude_code(world, tmp_path, program, compact):
    def client(place, prompt, resume):
        return place.run(
            *(program("@anthropic-ai/claude-code-linux-*/claude"), "-p", prompt, *["-c"] * resume),
            ANTHROPIC_BASE_URL=place.url,
            ANTHROPIC_API_KEY=KEY,
            **turned_on(
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"
            ),
        )

    def read(file):
        return "Read", {"file_path": str(file)}

    between = (lambda place: client(place, "/compact", True)) if compact else None
    causes = assert_works_alike(world, tmp_path, "messages", read, client, between=between)
    assert causes == ["compression"] * compact


CODEX = """
model_provider = "warmprefix"
check_for_update_on_startup = false

[analytics]
enabled = false

[features]
plugins = false

[model_providers.warmprefix]
name = "warmprefix"
base_url = "{url}/v1"
env_key = "WARMPREFIX_KEY"
wire_api = "responses"
"""


@pytest.mark.parametrize("compact", [False, True])
def test_codex(world, tmp_path, program, compact):
    def client(place, prompt, resume):
        (place.home / ".codex").mkdir(exist_ok=True)
        (place.home / ".codex/config.toml").write_text(CODEX.format(url=place.url))
        limit = ["-c", "model_auto_compact_token_limit=5000"] * compact
        return place.run(
            *(program("@openai/codex-linux-*/vendor/*/bin/codex"), *limit, "exec", "--skip-git-repo-check"),
            *(*["resume", "--last"] * resume, prompt),
            WARMPREFIX_KEY=KEY,
        )

    def read(file):
        return "exec", f"text(await tools.exec_command({json.dumps({'cmd': f'cat {file}'})}))"

    causes = assert_works_alike(world, tmp_path, "responses", read, client, full=compact)
    assert causes == ["compression"] * compact


@pytest.mark.parametrize("second_agent", ["build", "plan"])
def test_opencode(world, tmp_path, program, second_agent):
    def client(place, prompt, resume):
        options = {"baseURL": f"{place.url}/v1", "apiKey": KEY}
        config = {"model": "anthropic/claude-sonnet-4-6", "provider": {"anthropic": {"options": options}}}
        (place.work / "opencode.json").write_text(json.dumps(config))
        off = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
        return place.run(
            *(program("opencode-linux-*/bin/opencode"), "run", "--pure", prompt),
            *["-c", "--agent", second_agent] * resume,
            **turned_on(*(f"OPENCODE_DISABLE_{name}" for name in off)),
        )

    def read(file):
        return "read", {"filePath": str(file)}

    causes = assert_works_alike(world, tmp_path, "messages", read, client)
    assert causes == ["toolset_change"] * (second_agent == "plan")
