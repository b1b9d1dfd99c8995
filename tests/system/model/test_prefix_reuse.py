"""The three promises, on a real model's cache and by the model server's own count."""

import httpx
import pytest

from tests.support.llama import llama_server
from tests.support.process import ServiceProcess
from tests.support.world import KINDS, ok

LEAST_REUSE = 0.98
RULES = "".join(f"Rule {number}: answer plainly, and say so when you do not know.\n" for number in range(12))
QUESTIONS = (
    *("Name a fruit.", "Name a colour.", "Name a river.", "Name a bird.", "Name a metal."),
    *("Name a tree.", "Name a city.", "Name a fish."),
)


@pytest.fixture
def llama(llama, kind):
    """One format gets the whole model, so that its history holds replies that a real model wrote."""
    if kind != "anthropic":
        yield llama
        return
    with llama_server() as url:
        yield url


def write_profile(home, kind, llama):
    folder = home / "profiles/default"
    folder.mkdir(parents=True)
    (folder / "profile.toml").write_text(
        f'model = "smol"\n[provider]\nkind = "{kind}"\nbase_url = "{llama}{KINDS[kind][1]}"\n'
        "context_window = 8192\nmax_output_tokens = 8\nextra = { temperature = 0 }\n"
    )
    return folder / "SOUL.md"


@pytest.mark.parametrize("kind", KINDS)
def test_only_a_refresh_breaks_a_real_cache(llama, tmp_path, kind):
    soul = write_profile(tmp_path / "home", kind, llama)
    soul.write_text(f"{kind} is your name.\n{RULES}")  # no other test has left this in the server's cache
    turns = []
    with (
        ServiceProcess(tmp_path / "home", tmp_path / "log") as service,
        httpx.Client(base_url=service.url, timeout=300, trust_env=False) as http,
    ):
        session = f"/sessions/{ok(http.post('/sessions', json={}), 201)['id']}"

        def take_turns(count):
            for number in range(len(turns), len(turns) + count):
                body = {"input": QUESTIONS[number], "context": {"message_id": f"m{number}"}}
                turns.append(ok(http.post(f"{session}/turns", json=body)))

        def static_block():
            return ok(http.get(f"{session}/prompt"))["system"][0]

        take_turns(2)
        service.kill()
        service.start()
        take_turns(3)

        soul.write_text(f"Renamed, you are {kind} no more.\n{RULES}")
        take_turns(1)
        assert "Renamed" not in static_block()

        ok(http.post("/refresh"))
        take_turns(2)
        assert "Renamed" in static_block()
        messages = ok(http.get(f"{session}/messages"))["data"]
        metrics = http.get("/metrics").text.splitlines()

    sent = [turn["usage"]["input_tokens"] for turn in turns]
    cached = [turn["usage"]["cached_tokens"] for turn in turns]
    reuse = {number: cached[number] / sent[number - 1] for number in range(1, len(turns))}
    print(f"\n{kind}: sent {sent}, cached {cached}, reuse", *(f"{share:.1%}" for share in reuse.values()))

    assert [number for number, share in reuse.items() if share < LEAST_REUSE] == [6]
    assert reuse[6] < 0.1
    assert [turn["cache"]["cause"] for turn in turns] == [*[None] * 6, "system_prompt_rebuild", None]
    counted = [line for line in metrics if line.startswith("warmprefix_cache_breaks_total{")]
    assert [line for line in counted if not line.endswith(" 0.0")] == [
        'warmprefix_cache_breaks_total{cause="system_prompt_rebuild",profile="default"} 1.0'
    ]

    assert sent == sorted(set(sent)), "each request holds all that the one before did, and more"
    said = [text for asked, turn in zip(QUESTIONS, turns, strict=True) for text in (asked, turn["text"])]
    assert all(said)
    assert [message["text"] for message in messages] == said
