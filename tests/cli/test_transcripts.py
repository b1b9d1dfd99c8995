"""`advise --transcripts`, on lines in the shapes that Claude Code and Codex write.

`make test-clients` runs it on the programs' own logs.
"""

import json
import tomllib
import tracemalloc
from datetime import UTC, datetime

import pytest

from app.services.transcripts import folder
from app.values.compression import zstd
from app.values.profile import ProfileConfig

SONNET, GPT = "claude-sonnet-4-6", "gpt-6.1-sol"
SECRET = "the launch code"


def stamp(seconds):
    return (
        datetime.fromtimestamp(1.8e9 + seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    )


def reply(name, at, read, written, *, model=SONNET, output=100, ttl="5m", speed="standard", **fields):
    """Claude Code's line for one block of a reply."""
    usage = {"input_tokens": 0, "output_tokens": output, "speed": speed}
    usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    usage["cache_creation"] = {f"ephemeral_{ttl}_input_tokens": written}
    message = {"id": name, "model": model, "usage": usage, "content": [{"type": "text", "text": SECRET}]}
    line = {"type": "assistant", "timestamp": stamp(at), "sessionId": "s", "requestId": f"req_{name}"}
    return line | {"message": message, "version": "2.1.1"} | fields


def event(at, kind, **payload):
    return {"timestamp": stamp(at), "type": kind, "payload": payload}


def count(at, total, prompt, cached):
    last = {"input_tokens": prompt, "cached_input_tokens": cached, "output_tokens": 100}
    info = {"total_token_usage": {"input_tokens": total}, "last_token_usage": last}
    return event(at, "event_msg", type="token_count", info=info)


def as_bytes(*lines):
    return b"".join(line if isinstance(line, bytes) else json.dumps(line).encode() + b"\n" for line in lines)


@pytest.fixture
def advise(warmprefix, tmp_path):
    def run(files, *options):
        for name, lines in files.items():
            (path := tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(zstd.compress(as_bytes(*lines)) if name.endswith(".zst") else as_bytes(*lines))
        return warmprefix("advise", "--transcripts", tmp_path / "logs", *options)

    return run


def misses(found):
    return {missed["cause"]: (missed["requests"], missed["lost_tokens"]) for missed in found["misses"]}


def savings(found):
    return {policy["name"]: policy["saving_usd"] * 1e6 for policy in found["policies"]}


def test_a_newcomer_sees_what_a_pause_cost_and_the_lines_that_save_it(advise, home, tmp_path):
    files = {"projects/p/s.jsonl": [reply("a", 0, 0, 100_000), reply("b", 400, 0, 101_000)]}
    found, shown = advise(files, "--json").json, advise(files).ok

    assert found["cost_usd"] * 1e6 == pytest.approx(201_000 * 3.75 + 200 * 15)
    assert found["misses"][0]["lost_usd"] * 1e6 == pytest.approx(100_000 * (3.75 - 0.3))
    assert savings(found)["pings:1"] == pytest.approx(100_000 * (3.75 - 0.3) - 201_000 * 0.3)
    assert savings(found)["long_lifetime"] == pytest.approx(201_000 * 3.75 - 101_000 * 6 - 100_000 * 0.3)
    assert "API list prices" in shown
    assert "Cache misses cost $0.345 of $0.757" in shown
    profile = ProfileConfig(**tomllib.loads(shown[shown.index("[cache]") :]))
    assert (profile.cache.keep_warm_pings, profile.relay is not None) == (1, True)
    assert SECRET not in shown + str(found)
    assert [path.name for path in tmp_path.iterdir()] == ["logs"]


def test_a_miss_has_a_cause_only_where_the_log_records_one(advise):
    def request(at, shape):
        return {"type": "api-request", "timestamp": stamp(at), "shapeHash": shape}

    compacted = {"type": "system", "subtype": "compact_boundary"}
    lines = [
        *(request(0, "one"), reply("first", 1, 0, 50_000)),
        reply("evicted", 10, 10_000, 40_000),
        *(request(20, "two"), reply("tools", 21, 0, 50_000)),
        reply("updated", 30, 0, 50_000, version="2.1.2"),
        reply("hurried", 40, 20_000, 30_000, version="2.1.2", speed="fast"),
        *(request(50, "two"), reply("slow but sent in time", 900, 0, 50_000, version="2.1.2", speed="fast")),
        *(request(60, "two"), reply("switched", 901, 0, 50_000, model="claude-opus-5")),
        *(compacted, reply("short", 70, 10_000, 5_000, model="claude-opus-5")),
        *(compacted, reply("late and changed", 500, 10_000, 2_000, model="claude-opus-5")),
    ]
    found = advise({"s.jsonl": lines}, "--json").json
    assert misses(found) == {
        "unexplained": (2, 90_000),
        "prompt_change": (1, 50_000),
        "client_update": (1, 50_000),
        "settings_change": (1, 30_000),
        "model_switch": (1, 50_000),
        "compression": (1, 5_000),
        "cache_expired": (1, 2_000),
    }
    assert (found["best"], max(savings(found).values())) == ("none", 0)
    assert "the logs show no reason" in advise({}).ok


def test_each_call_has_its_own_models_tiers_and_lifetimes_prices(advise):
    hourly = {"model": "claude-opus-5", "ttl": "1h"}
    files = {
        "long.jsonl": [
            reply("a", 0, 0, 10_000, **hourly),
            reply("b", 10, 10_000, 0, **hourly),
            reply("c", 3000, 0, 10_000, **hourly),
            reply("d", 7000, 0, 10_000, **hourly, speed="fast"),
        ],
        "local.jsonl": [reply("e", 0, 0, 10_000, model="my-\x1b[2Jown", sessionId="t")],
    }
    found = advise(files, "--json").json
    assert found["cost_usd"] * 1e6 == pytest.approx(10_000 * (10 + 0.5 + 10 + 20) + 100 * (25 * 3 + 50))
    lost = {missed["cause"]: missed["lost_usd"] * 1e6 for missed in found["misses"]}
    assert lost == pytest.approx({"unexplained": 95_000, "cache_expired": 190_000})
    assert (found["skipped_requests"], found["models"][1]["cost_usd"]) == (1, None)
    assert "No price is known for my-\\x1b[2Jown.\nCalls left out below" in advise({}).ok


def test_claude_codes_repeated_lines_count_once_and_a_finished_subagent_gets_no_ping(advise):
    first, child = reply("a", 0, 0, 10_000), {"isSidechain": True, "agentId": "x"}
    nested = {
        "type": "progress",
        "sessionId": "s",
        "data": {"agentId": "x", "message": reply("c", 5, 0, 5000)},
    }
    files = {
        "s.jsonl": [
            reply("a", 0, 0, 10_000, output=1),
            first,
            nested,
            reply("z", 6, 0, 0, model="<synthetic>"),
        ],
        "s/subagents/agent-x.jsonl": [first | child | {"requestId": "new"}, reply("c", 5, 0, 5000, **child)],
        "resumed.jsonl": [first | {"sessionId": "r"}, reply("b", 400, 0, 11_000, sessionId="r")],
    }
    found = advise(files, "--json").json
    assert [(m["calls"], m["input_tokens"], m["output_tokens"]) for m in found["models"]] == [
        (3, 26_000, 300)
    ]
    assert misses(found) == {"cache_expired": (1, 10_000)}
    assert savings(found)["pings:1"] == pytest.approx(10_000 * (3.75 - 0.3) - 21_000 * 0.3)


def test_codexs_repeated_archived_and_inherited_counts_count_once(advise):
    context = event(0, "turn_context", model=GPT)
    start = [event(0, "session_meta", id="p"), context, event(0, "event_msg", type="token_count", info=None)]
    counts = [count(5, 10_000, 10_000, 0), count(6, 10_000, 10_000, 0), count(20, 21_000, 11_000, 9984)]
    newer = count(4000, 33_000, 12_000, 0)
    record = event(
        4000, "token_usage_record", response_id="r", usage=newer["payload"]["info"]["last_token_usage"]
    )
    copies = [line | {"timestamp": stamp(at)} for line, at in zip(counts, (30, 30, 33), strict=True)]
    files = {
        "sessions/p.jsonl": [*start, *counts, record, newer],
        "archived_sessions/p.jsonl": [*start, *counts],
        "sessions/c.jsonl.zst": [
            *(event(30, "session_meta", id="c", parent_thread_id="p"), *start, *copies),
            count(40, 26_000, 5000, 0),
        ],
    }
    found = advise(files, "--json").json
    assert [(m["model"], m["calls"], m["input_tokens"]) for m in found["models"]] == [(GPT, 4, 38_000)]
    assert misses(found) == {"cache_expired": (1, 11_000)}


def test_a_ping_is_priced_with_the_reply_that_it_buys_and_is_not_offered_where_it_could_search(advise):
    searching = [event(0, "turn_context", model="gpt-5"), count(5, 10_000, 10_000, 0)]
    found = advise({"s.jsonl": searching}, "--json").json
    assert [policy["name"] for policy in found["policies"] if policy["settings"]] == ["none"]

    thinking = {"type": "api-request", "timestamp": stamp(0), "params": {"thinking": {"budget_tokens": 2000}}}
    found = advise({"s.jsonl": [thinking, reply("a", 1, 0, 10_000)]}, "--json").json
    assert savings(found)["pings:1"] == pytest.approx(-10_000 * 0.3 - 100 * 15)


def test_the_sums_over_a_server_tools_loop_are_billed_but_are_no_prompts_size(advise):
    fetch = reply("b", 10, 20_000, 20_000)
    fetch["message"]["content"] = [{"type": "server_tool_use", "name": "web_fetch"}]
    claude = [reply("a", 0, 0, 10_000), fetch, reply("b", 10, 20_000, 20_000), reply("c", 20, 10_000, 20_000)]
    codex = [event(0, "turn_context", model=GPT), count(5, 10_000, 10_000, 0)]
    codex += [event(9, "response_item", type="web_search_call"), count(10, 50_000, 40_000, 20_000)]
    found = advise({"a.jsonl": claude, "b.jsonl": [*codex, count(20, 80_000, 30_000, 10_000)]}, "--json").json
    assert [model["input_tokens"] for model in found["models"]] == [80_000, 80_000]
    assert (misses(found), found["skipped_requests"]) == ({}, 2)


def test_what_cannot_be_read_is_counted_and_the_rest_is_used(advise, monkeypatch, tmp_path):
    monkeypatch.setattr(folder, "MAX_LINE", 5000)
    good = as_bytes(reply("a", 0, 0, 10_000))
    lines = [
        b"\xef\xbb\xbf" + good.replace(b"launch", b"\\ud83d \xff").replace(b"\n", b"\r\n\n"),
        *(b"hello\n", b"[]\n", b"[" * 4000 + b"\n", {"type": "user", "message": "x" * 20_000}),
        *(reply("b", 1, -1, 0), reply("c", 1, 0, 10**30), reply("d", 1, "7", 0), count(1, 5, 5, 6)),
        reply("e", 1, 0, 1) | {"timestamp": "yesterday"},
        *({"type": [], "message": 1, "agentId": {}}, {"type": "assistant", "message": []}, {"payload": 1}),
        reply("f", 2, 10_000, 1000),
        good[:50],
    ]
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/old.jsonl.zst").write_bytes(zstd.compress(good)[:-9])
    found = advise({"s.jsonl": lines}, "--json").json
    assert found["unreadable_lines"] == {"not_json": 3, "too_long": 1, "bad_value": 5, "cut": 1}
    assert (found["requests"], found["unreadable_files"]) == (2, 1)
    assert "Unreadable lines: 10 (3 not JSON, 1 too long" in advise({}).ok


def test_a_wrong_folder_or_option_is_named(advise, tmp_path):
    assert "logs is not a folder. Give Claude Code's folder" in advise({}).error
    assert "holds no .jsonl file" in advise({"notes.txt": []}).error
    assert "holds no call to a model" in advise({"history.jsonl": [{"display": SECRET}]}).error
    assert "--trace" in advise({}, "--trace", tmp_path / "trace.csv").error


def test_a_log_is_read_in_less_memory_than_its_text_and_reports_its_progress(tmp_path):
    lines = (json.dumps(reply(f"m{n}", n, 0, 2000)).replace(SECRET, "x" * 100_000) + "\n" for n in range(50))
    size, steps = (tmp_path / "s.jsonl").write_text("".join(lines)), []
    tracemalloc.start()
    logs = folder.read_logs(tmp_path, lambda done, total: steps.append(done / total))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (len(logs.calls), peak < size / 5) == (50, True)
    assert (steps, steps[0] < 0.1, steps[-1]) == (sorted(steps), True, 1)
