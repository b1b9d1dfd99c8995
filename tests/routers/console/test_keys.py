import re

from tests.routers.console.pages import link, rows, shown, sign_in, submit, text_of
from tests.support.keys import ADMIN, make_key, status_with

TABLE = "Keys, newest first"


def test_an_admin_makes_a_key_sees_it_once_and_revokes_it(locked):
    del locked.http.headers["authorization"]
    assert sign_in(locked, then="/console/keys").headers["location"] == "/console/keys"
    typed = {"tenant": " acme", "name": "<b>Shop</b>", "expires_in": "1d"}
    response = locked.http.post("/console/keys", data=typed)
    [key] = re.findall(r"wpk_\w+", shown(response))
    page = shown(locked.http.get("/console/keys"))

    assert (status_with(locked, key), response.headers["cache-control"]) == (200, "no-store")
    assert key[-48:] not in page and "<b>Shop" not in page
    [row] = rows(page, TABLE)
    assert row[1:7] == ["acme", "<b>Shop</b>", "2026-12-25 09:30", "ops", "2026-12-26 09:30", "Active"]

    asked = shown(locked.http.get(link(page, "Revoke…")))
    assert status_with(locked, key) == 200
    assert "Revoked by ops" in text_of(shown(submit(locked, asked, "revoke")))
    assert status_with(locked, key) == 401
    assert row[0] not in shown(locked.http.get("/console/keys"))
    assert rows(shown(locked.http.get(link(page, "All"))), TABLE)[0][6] == "Revoked"


def test_a_refused_form_keeps_what_was_typed(locked):
    typed = {"tenant": "acme", "name": "Shop", "expires_in": "90"}
    page = shown(locked.http.post("/console/keys", data=typed, headers=ADMIN), 422)

    assert "expires_in: must be a duration" in page and "There are no keys" in page
    assert all(f'value="{text}"' in page for text in typed.values())


def test_the_next_page_keeps_to_its_tenant(locked, monkeypatch):
    monkeypatch.setattr("app.routers.console.api_keys._PAGE", 1)
    older, _, _ = (make_key(locked, tenant) for tenant in ("a&b", "rival", "a&b"))
    locked.http.headers.update(ADMIN)

    page = shown(locked.http.get("/console/keys"))
    for text in ("a&b", "Older keys"):
        page = shown(locked.http.get(link(page, text)))
    assert [row[0] for row in rows(page, TABLE)] == [older["id"]]


def test_a_service_without_keys_says_why_it_makes_none(world):
    for page in (
        shown(world.http.get("/console/keys")),
        shown(world.http.post("/console/keys", data={"tenant": "acme"}), 409),
    ):
        assert "WARMPREFIX_ADMIN_KEYS" in page and "Make the key" not in page
