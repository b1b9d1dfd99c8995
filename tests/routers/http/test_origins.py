from tests.support.world import ok

SHOP = "https://shop.example"


def codes(world, header, values):
    return {world.http.post("/sessions", headers={header: value}).json().get("code") for value in values}


def test_an_open_service_answers_only_to_its_own_names(world):
    world.settings["allowed_hosts"] = "Box.example,proxy.example:8443"
    ours = [
        "localhost",
        "LOCALHOST:80",
        "127.0.0.1:8000",
        "[::1]",
        "[::1]:80",
        "box.example:1",
        "proxy.example:8443",
    ]
    foreign = ["shop.example", "localhost.shop.example", "127.0.0.1.shop.example:80", "proxy.example:80", ""]

    assert codes(world, "host", ours) == {None}
    assert codes(world, "host", foreign) == {"foreign_host"}
    ok(world.http.get("/console", headers={"host": "shop.example"}), 403)


def test_an_open_service_refuses_other_pages(world):
    world.settings["cors_origins"] = "https://Listed.example/,*"

    assert codes(world, "origin", [SHOP, "null", "http://127.0.0.1:1", "http://localhost"]) == {
        "foreign_origin"
    }
    assert ok(world.http.get("/sessions"))["data"] == []
    assert codes(world, "origin", [world.url, "https://listed.example"]) == {None}


def test_a_form_on_the_services_own_page_passes_without_a_referrer(world):
    ok(world.http.post("/sessions", headers={"origin": "null", "sec-fetch-site": "same-origin"}), 201)
    ok(world.http.post("/sessions", headers={"origin": "null", "sec-fetch-site": "cross-site"}), 403)


def test_with_keys_any_host_will_do_and_no_page_may_read_by_default(locked):
    response = locked.http.get("/sessions", headers={"host": "api.example", "origin": SHOP})

    assert response.status_code == 200
    assert "access-control-allow-origin" not in response.headers


def test_only_listed_pages_may_read_replies_and_errors(world):
    world.settings |= {"api_keys": "acme:acme-key", "cors_origins": SHOP}
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}

    allowed, refused = (
        world.http.options("/sessions/x/turns", headers=asking | {"origin": origin})
        for origin in (SHOP, "https://other.example")
    )
    error = world.http.get("/sessions", headers={"origin": SHOP})

    assert (allowed.status_code, allowed.headers["access-control-allow-headers"]) == (200, "authorization")
    assert "access-control-allow-credentials" not in allowed.headers
    assert "access-control-allow-origin" not in refused.headers
    assert (error.status_code, error.headers["access-control-allow-origin"]) == (401, SHOP)
