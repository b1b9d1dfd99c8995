"""A turn's input is accepted in this service's shapes, OpenAI's and Anthropic's."""

from tests.support.files import PDF, PNG, data_url, encoded, text
from tests.support.world import ok

PIXELS, PAGES = encoded(PNG).decode(), encoded(PDF).decode()
PNG_URL, PDF_URL = data_url("image/png", PNG), data_url("application/pdf", PDF)
LINK = "https://cdn.example/a"


def received(world, part):
    """Send the part as a new session's input, and return the block that the provider got for it."""
    world.turn(world.session(), [part])
    return {
        name: value
        for name, value in world.last.messages[0]["content"][-1].items()
        if name != "cache_control"
    }


def test_an_image_reaches_the_provider_the_same_in_every_shape(world):
    inline = {"type": "base64", "media_type": "image/png", "data": PIXELS}
    for part, source in (
        ({"type": "image", "url": PNG_URL}, inline),
        ({"type": "image", "media_type": "image/png", "data": PIXELS}, inline),
        ({"type": "image", "source": inline}, inline),
        ({"type": "image_url", "image_url": {"url": PNG_URL, "detail": "low"}}, inline),
        ({"type": "input_image", "image_url": LINK}, {"type": "url", "url": LINK}),
    ):
        assert received(world, part) == {"type": "image", "source": source}, part


def test_a_document_reaches_the_provider_the_same_in_every_shape(world):
    inline = {"type": "base64", "media_type": "application/pdf", "data": PAGES}
    for part, source in (
        ({"type": "document", "name": "a.pdf", "media_type": "application/pdf", "data": PAGES}, inline),
        ({"type": "document", "title": "a.pdf", "source": inline}, inline),
        ({"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URL}}, inline),
        ({"type": "input_file", "filename": "a.pdf", "file_url": LINK}, {"type": "url", "url": LINK}),
    ):
        assert received(world, part) == {"type": "document", "source": source, "title": "a.pdf"}, part


def test_text_is_taken_in_the_vendors_shapes_and_blank_text_is_left_out(world):
    note = {"type": "document", "title": "a.txt", "source": {"type": "text", "data": "Köln"}}
    world.turn(world.session(), [text(" \n"), {"type": "input_text", "text": "Read this."}, note])

    texts = [block["text"] for block in world.last.messages[0]["content"]]
    assert texts[-2:] == ["Read this.", '<document name="a.txt">\nKöln\n</document>']
    assert all(each.strip() for each in texts)


def test_a_part_in_no_known_shape_is_refused_by_its_place(world):
    session = world.session()
    for part in (
        {"type": "audio"},
        {"type": ["image"]},
        {"type": "image", "source": 5},
        {"type": "file", "file": "a.pdf"},
        {"type": "file", "file": {"file_id": "file_1"}},
        "Hello",
    ):
        assert "input.1" in ok(world.post_turn(session, [text("Look."), part]), 422)["detail"], part
    assert world.sim.requests == []
