"""Makes and uses stored keys, in a `locked` world."""

from tests.support.world import ok


def sending(key):
    return {"authorization": f"Bearer {key}"}


ADMIN = sending("admin-key")


def make_key(replica, tenant="acme", **body):
    return ok(replica.http.post("/keys", json={"tenant": tenant, **body}, headers=ADMIN), 201)


def revoke(replica, made):
    ok(replica.http.delete(f"/keys/{made['id']}", headers=ADMIN), 204)


def status_with(replica, key, path="/sessions"):
    return replica.http.get(path, headers=sending(key)).status_code
