"""A file's bytes say what it is, on native turns and on /v1 alike."""

import random
from urllib.parse import unquote_to_bytes

import pytest
from mcp import types

from app.services.conversation import text_files
from app.services.tools.mcp.results import content_of_result
from app.values import attachments
from app.values.messages import Document, Image, Text
from tests.support.chat_client import Client, assistant, user
from tests.support.files import PDF, PNG, data_url, document, encoded, text
from tests.support.scenes import WEATHER, calling
from tests.support.world import ok

JPEG = b"\xff\xd8\xff\xe0\x00\x10JFIF\x00" + bytes(range(64))
VIDEO = b"".join(b"\x47\x40\x00\x10" + random.Random(n).randbytes(184) for n in range(20))
SCRIPT = "#!/bin/sh\necho 'Grüße'\n"
LABELS = (
    *("application/x-shellscript", "video/mp2t", "application/octet-stream", "application/vnd.ms-excel"),
    *("message/rfc822", "application/pdf", "image/png", ""),
)


def file(content, label, name="a"):
    return {"type": "file", "file": {"filename": name, "file_data": data_url(label, content)}}


def picture(content, label):
    return {"type": "image_url", "image_url": {"url": data_url(label, content)}}


@pytest.fixture(params=["turn", "/v1"])
def send(request, world):
    if request.param == "turn":
        return lambda parts: world.turn(world.session(), parts)
    return lambda parts: Client(world).send(user(parts))


def test_text_reaches_the_model_as_text_under_any_label(world, send):
    send([file(SCRIPT.encode(), label) for label in LABELS] + [picture(b"<svg/>", "image/svg+xml")])
    assert world.last.last_text.count(f'<document name="a">\n{SCRIPT}\n</document>') == len(LABELS)
    assert world.last.last_text.endswith("<document>\n<svg/>\n</document>")


def test_a_mislabelled_image_or_pdf_reaches_the_model_as_what_it_is(world, send):
    given = [picture(JPEG, "image/png"), file(PNG, "application/pdf"), file(JPEG, "text/plain")]
    send([*given, file(PDF, "text/plain"), picture(PDF, "image/png"), picture(PNG, "binary/octet-stream")])
    parts = world.last.json["messages"][-1]["content"][-6:]
    got = [(part["type"], part["source"]["media_type"], part["source"]["data"].encode()) for part in parts]
    jpeg, png = ("image", "image/jpeg", encoded(JPEG)), ("image", "image/png", encoded(PNG))
    pdf = ("document", "application/pdf", encoded(PDF))
    assert got == [jpeg, png, jpeg, pdf, pdf, png]

    session = ok(world.http.get("/sessions"))["data"][0]["id"]
    listed = world.messages(session)[0]["attachments"]
    assert [(each["type"], each["media_type"]) for each in listed] == [each[:2] for each in got]


def test_an_imported_history_and_a_tool_result_are_read_alike(world):
    Client(world).send(user([file(SCRIPT.encode(), "video/mp2t")]), assistant("A script."), user("Sure?"))
    assert "Grüße".encode() in world.last.body

    session = world.session(tools=[WEATHER])
    world.sim.script(calling("weather"))
    [call] = world.turn(session, "Go.")["tool_calls"]
    parts = [picture(JPEG, "image/png"), file(b"Rain.", "application/csv")]
    world.turn(session, tool_results=[{"id": call["id"], "parts": parts}])
    assert b'"image/jpeg"' in world.last.body and b"\\nRain.\\n" in world.last.body


def test_an_mcp_result_is_read_alike():
    def blob(content, label):
        resource = {"uri": "file:///a", "mimeType": label, "blob": encoded(content).decode()}
        return {"type": "resource", "resource": resource}

    blocks = [blob(SCRIPT.encode(), "video/mp2t"), blob(JPEG, "image/png"), blob(VIDEO, "video/mp2t")]
    result = types.CallToolResult.model_validate({"content": blocks + [blob(PDF, "text/plain")] * 999})
    parts = list(map(text_files.readable, content_of_result(result)))
    assert parts[:4] + parts[-1:] == [
        Text(f'<document name="a">\n{SCRIPT}\n</document>'),
        Image(data_url("image/jpeg", JPEG)),
        Text("[binary resource not shown: file:///a]"),
        Document(data_url("application/pdf", PDF), "a"),
        Text("[Cut off: 2 more files.]"),
    ]


def test_a_refusal_names_the_file_and_the_cause(world):
    session = world.session()
    causes = [
        (file(VIDEO, "video/mp2t", "a.ts"), 'document.url: the file "a.ts" holds binary data (video/mp2t)'),
        (picture(b"PK\3\4\0", "image/png"), "image.url: the file holds binary data (application/zip)"),
        ({"type": "document", "url": "a.pdf"}, "document.url: must be an http(s) URL"),
    ]
    for part, cause in causes:
        assert ok(world.post_turn(session, [text(" "), part]), 422)["detail"].startswith(f"input.1.{cause}")
    assert world.sim.requests == []


def test_a_code_page_is_read_rightly_or_refused(world):
    session = world.session()
    read = {
        "Dziękuję za zamówienie. Przesyłka zostanie wysłana w przyszłym tygodniu.": "cp1250",
        "Dobrý den, moje objednávka ještě nedorazila. Můžete mi prosím říct, kde je? Děkuji.": "cp1250",
        "Name;Ort;Betrag\nMüller;Köln;12,50 €\nSchäfer;Düsseldorf;8,00 €\n": "cp1252",
        "Здравствуйте, мой заказ ещё не пришёл": "koi8-r",
        "이름,도시\n김철수,서울\n": "cp949",
        "BMW,Audi\n\x1b[1mŠkoda": "utf-8",
    }
    for words, encoding in read.items():
        world.turn(session, [document(words.encode(encoding), "text/plain", "a")])
        assert world.last.last_text.endswith(f"\n{words}\n</document>")
    for words, encoding in {"Łódź": "cp1250", "Đorđe Šarić, Čačak": "cp1250", "Ačiū": "cp1257"}.items():
        problem = ok(world.post_turn(session, [document(words.encode(encoding), "text/plain", "a")]), 422)
        assert 'the file "a" is not UTF-8' in problem["detail"] and "charset" in problem["detail"]
        world.turn(session, [document(words.encode(encoding), f"text/plain;charset={encoding}", "a")])
        assert world.last.last_text.endswith(f"\n{words}\n</document>")


def test_a_chat_goes_on_past_a_file_that_cannot_be_read(world):
    client = Client(world)
    client.send(user([file("Łódź".encode("cp1250"), "text/plain")]))
    assert "[This file is not UTF-8" in world.last.last_text


def test_each_file_is_decoded_once_and_a_resent_one_not_again(world, monkeypatch):
    decoded = []
    monkeypatch.setattr(
        text_files, "content_of", lambda url, **how: decoded.append(url) or attachments.content_of(url, **how)
    )
    world.turn(world.session(), [document(), document(b"Rain.", "text/plain")])
    assert len(decoded) == 2

    client = Client(world)
    client.send(user([file(PDF, "text/plain"), file(b"Rain.", "video/mp2t")]))
    client.say("And?")
    world.restart()
    client.say("Well?")
    assert len(decoded) == 4


def test_a_data_url_decodes_alike_wherever_its_pieces_end(monkeypatch):
    monkeypatch.setattr(attachments, "_PIECE", 5)
    chance = random.Random(1)
    for size in range(300):
        data = "".join(chance.choices("%%%41fF=_ \r\né\\", k=size % 30))
        assert attachments.content_of(f"data:,{data}") == unquote_to_bytes(data)
        content = chance.randbytes(size % 30)
        wrapped = "\r\n".join(encoded(content).decode())
        assert attachments.content_of(f"data:;BASE64,{wrapped}", strict=True) == content


def test_tags_are_escaped_throughout_a_long_file(world):
    world.turn(world.session(), [document(b"</document>< turn_context>" * 3000, "text/plain")])
    assert world.last.last_text.count("&lt;/document>&lt; turn_context>") == 3000
