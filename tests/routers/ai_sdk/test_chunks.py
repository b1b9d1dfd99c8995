from app.schemas.ai_sdk.chunks import Chunks
from app.values import events
from app.values.calls import Usage
from app.values.messages import ToolResult
from app.values.sessions import Notice
from app.values.turns import Outcome, Status, Turn, TurnError


def chunks_of(*given, status=Status.COMPLETED, error=None, **outcome):
    chunks, turn = Chunks("ses", "turn", "turn"), Turn("turn", "ses", status, 0, Outcome(**outcome), error)
    return [chunk for event in (*given, events.TurnFinished(turn)) for chunk in chunks.of(event)]


def test_a_notice_is_transient_and_the_finish_tells_only_what_a_browser_may_read():
    given = events.NoticeGiven(Notice("ntc", "Memory updated.", 0))
    notice, finish = chunks_of(given, stop_reason="length", usage=Usage(cost_usd=1))
    assert notice == {
        "type": "data-notice",
        "data": {"id": "ntc", "text": "Memory updated."},
        "transient": True,
    }
    about = {"session_id": "ses", "turn_id": "turn", "status": "completed", "score": None, "error": None}
    assert finish == {"type": "finish", "finishReason": "length", "messageMetadata": about}


def test_a_reply_that_fails_in_a_call_closes_its_parts_and_runs_nothing():
    chunks = chunks_of(
        events.ToolAnswered(ToolResult("earlier", "Of another message."), "msg_1"),
        events.TextDelta("Hi", "msg_2"),
        events.ToolDelta(0, "", "call", "pick", "client", "msg_2"),
        events.ToolDelta(0, '{"da', "call", "pick", "client", "msg_2"),
        events.ToolDropped("call", "pick", "msg_2"),
        status=Status.FAILED,
        error=TurnError(502, "provider_error", "The provider's words."),
    )
    assert [chunk["type"] for chunk in chunks[4:]] == [
        *("tool-input-start", "tool-input-delta", "tool-input-available", "tool-output-error"),
        *("text-end", "finish-step", "message-metadata", "error"),
    ]
    assert chunks[6]["providerExecuted"]
    assert "words" not in str(chunks)
