"""Schemathesis sends valid and invalid requests to every route of the OpenAPI document."""

import os
import re
import subprocess
import sys

import pytest
import schemathesis
from schemathesis.specs.openapi.checks import response_schema_conformance

from app.simulator import Call, Reply
from tests.support.scenes import Workshop
from tests.support.ui_page import Page
from tests.support.world import events

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)
EXAMPLES = os.environ.get("SCHEMATHESIS_EXAMPLES", "10")
"""For each route, on top of the boundary cases that Schemathesis derives from the schema."""

# Made-up names only ever meet a 404, so requests get real ones. Routes that destroy get spares.
CONFIG = """
[parameters]
"path.session_id" = "{session}"
"path.turn_id" = "{turn}"
"path.name" = "default"
"path.chat_id" = "chat"
"query.tenant" = "default"
"query.profile" = "default"
"body.profile" = "default"

[[operations]]
include-operation-id = "create_chat_completion"
parameters = {{ "body.model" = "default" }}

[[operations]]
include-tag = "ai-sdk"
parameters = {{ "path.profile" = "default" }}

[[operations]]
include-operation-id = ["delete_session", "end_session"]
parameters = {{ "path.session_id" = "{spare}" }}

[[operations]]
include-operation-id = ["regenerate_turn", "rewind_session"]
parameters = {{ "path.session_id" = "{rewound}", "path.turn_id" = "{replaced}" }}

[[operations]]
include-operation-id = ["push_profile", "retire_profile"]
parameters = {{ "path.name" = "spare" }}
"""


@pytest.mark.store
def test_no_request_gets_a_5xx_or_a_reply_outside_the_schema(world, tmp_path):
    world.settings["admin_keys"] = "ops:admin-key"
    world.profile(soul="Be brief.", toml='toolsets = ["memory", "skills"]')
    world.profile("spare")
    world.http.headers["authorization"] = "Bearer admin-key"
    session, config = world.session(), tmp_path / "schemathesis.toml"
    rewound = world.session()
    turn, replaced = (world.turn(each, "Hello")["id"] for each in (session, rewound))
    Page(world).send("Hello")
    names = {"session": session, "turn": turn, "rewound": rewound, "replaced": replaced}
    config.write_text(CONFIG.format(**names, spare=world.session()))

    run = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "--config-file", config, "--no-color"),
            *("run", f"{world.url}/openapi.json", "--header", "Authorization: Bearer admin-key"),
            *("--checks", ",".join(CHECKS), "--max-examples", EXAMPLES, "--phases", "coverage,fuzzing"),
            *("--generation-database", "none", "--suppress-health-check", "all", "--request-timeout", "60"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )

    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert re.search(r"Selected: (\d+)/\1\s+Tested: \1\b", run.stdout)
    assert len(world.sim.requests) > 2, "no generated turn reached the provider"
    explain_breaks(world, rewound)


def explain_breaks(world, rewound):
    """Declare the causes that the ledger gives, and those of the breaks that it does not count."""
    booked = dict(world.sql("SELECT response_id, cause FROM calls WHERE cause <> 'unexplained'"))
    compacted = set()
    for request in world.sim.requests:
        causes = [booked[request.response_id]] if request.response_id in booked else []
        causes += ["history_edit"] * (request.session_id == rewound)
        if request.purpose != "turn" or not request.answered:
            # The ledger counts a change at the next answered turn, though these requests carry it first.
            causes.append("compression" if request.session_id in compacted else "system_prompt_rebuild")
        if request.purpose == "compaction":
            compacted.add(request.session_id)
        world.explain_break(request, *causes)


def test_each_event_of_a_streamed_turn_fits_the_document(world):
    Workshop(world)
    world.sim.script(Reply("Let me see.", reasoning="Hm.", calls=[Call("echo", '{"text": "hi"}')]))
    operation = schemathesis.openapi.from_dict(world.app.openapi())["/sessions/{session_id}/turns"]["POST"]
    case = operation.Case(
        path_parameters={"session_id": world.session()}, body={"input": "Hi", "stream": True}
    )

    response = case.call(base_url=world.url)

    case.validate_response(response, checks=[response_schema_conformance])
    assert len({name for _, name, _ in events(response.text)}) == 8
