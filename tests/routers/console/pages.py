"""Reads the console's pages as a person would."""

import html
import re
from itertools import count, islice

from app.services.profiles.epochs import bucket_of, cohort_size
from tests.support.edits import started
from tests.support.world import ok


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def shown(response, status=200):
    assert (response.status_code, response.headers["content-type"]) == (status, "text/html; charset=utf-8")
    return response.text


def tiles(page):
    return {name: text_of(value) for name, value in re.findall(r"<dt>(.*?)</dt><dd><b>(.*?)</b>", page)}


def rows(page, table):
    body = re.search(rf'role="region" aria-label="{table}".*?<tbody>(.*?)</tbody>', page, re.S)[1]
    return [
        list(map(text_of, re.findall(r"<td.*?</td>", row, re.S))) for row in re.split("<tr[ >]", body)[1:]
    ]


def marked(page, tag):
    return [html.unescape(text) for text in re.findall(rf"<{tag}>(.*?)</{tag}>", page, re.S)]


def hidden(page):
    fields = re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page)
    return {name: html.unescape(value) for name, value in fields}


def link(page, text):
    """Where the first link with this text leads."""
    links = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', page, re.S)
    return next(html.unescape(href) for href, inner in links if text_of(inner) == text)


def begin(world, **fields):
    response = world.http.post("/console/chat", data={"message": "Hello", **fields})
    assert response.status_code == 303, response.text
    return response.headers["location"]


def dry_run(world, **fields):
    return shown(world.http.post("/console/refresh", data=fields))


def page_of(world, session):
    return shown(world.http.get(f"/console/sessions/{session}"))


def sign_in(world, key="admin-key", **fields):
    return world.http.post("/console/sign-in", data={"key": key, **fields})


def users(number, low):
    """Return users whom a canary reaches after `low` percent, and within five more."""
    names = (f"user-{each}" for each in count())
    within = (
        name for name in names if 0 <= bucket_of("default", name, "") - cohort_size(low) < cohort_size(5)
    )
    return islice(within, number)


def customers(world, number, low):
    return [started(world, user=name) for name in users(number, low)]


def downvote(world, session, comment, score=-1):
    path = f"/sessions/{session}/turns/{world.turn(session, 'Again')['id']}/feedback"
    ok(world.http.post(path, json={"score": score, "comment": comment}))


def submit(world, page, name):
    """Post the hidden fields of the form with this id."""
    action, inner = re.search(
        rf'<form [^>]*id="{name}"[^>]*? action="(.*?)"(.*?)</form>', page, re.S
    ).groups()
    return world.http.post(html.unescape(action), data=hidden(inner), follow_redirects=True)
