"""A coding agent, unmodified, on /v1."""

import base64
import json

from app.simulator import Call, Reply
from tests.support.chat_client import breaks
from tests.support.client_runs import KEY, Place

PDF = b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Count 0>>endobj\n%%EOF\n"


def test_opencode_reads_a_pdf_and_goes_on(world, kind, tmp_path, program):
    def respond(request):
        if not request.tool_names:
            return Reply("A title")
        if base64.b64encode(PDF) in request.body:
            return Reply("The report is empty.")
        return Reply(calls=[Call("read", json.dumps({"filePath": str(place.work / "report.pdf")}))])

    place = Place(tmp_path / "user", tmp_path / "work", world.url)
    place.work.mkdir()
    (place.work / "report.pdf").write_bytes(PDF)
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{place.url}/v1", "apiKey": KEY},
        "models": {"default": {"modalities": {"input": ["text", "image", "pdf"], "output": ["text"]}}},
    }
    config = {"model": "warmprefix/default", "provider": {"warmprefix": provider}}
    (place.work / "opencode.json").write_text(json.dumps(config))
    world.sim.responder = respond

    off = {
        f"OPENCODE_DISABLE_{name}": "1"
        for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    }
    for arguments in (["Read report.pdf"], ["-c", "Are you sure?"]):
        assert "report is empty" in place.run(
            program("opencode-linux-*/bin/opencode"), "run", "--pure", *arguments, **off
        )

    task = [request for request in world.sim.requests if request.tool_names]
    assert (len(task), len({request.session_id for request in task}), breaks(world)) == (3, 1, 0)
