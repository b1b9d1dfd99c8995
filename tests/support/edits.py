import re

from tests.support.world import SOUL, ok

OLD_RULE = "Rule 7: answer plainly, and say so when you do not know."
NEW_RULE = "Rule 7: answer in French."
PRICES = "[prices]\ninput = 3.0\ncached = 0.3\ncache_write = 3.75\noutput = 15.0"
EXPIRED = 2000
"""Seconds after which no format's cache holds anything."""


def edit(world, rule=NEW_RULE, profile="default"):
    world.write("SOUL.md", SOUL.replace(OLD_RULE, rule), profile=profile)


def push(replica, files, profile="default"):
    return replica.http.put(f"/profiles/{profile}", json={"files": files})


def settings_text(world):
    return (world.home / "profiles/default/profile.toml").read_text()


def started(world, text="Hello", **body):
    """A session with one turn behind it."""
    session = world.session(**body)
    world.turn(session, text)
    return session


def prompt_after_turn(world, session):
    world.turn(session, "Go on")
    return world.last.system_text


def progress(world, report):
    return ok(world.http.get(f"/refresh/{report['epoch']}"))


def editions(request):
    """Return the N of "Edition N." in a request's prompt, and the N that the model was told last."""
    prompt = int(re.match(r"Edition (\d+)\.", request.system_text)[1])
    noted = re.findall(rb"now apply:\\n> Edition (\d+)\.", request.body)
    return prompt, int(noted[-1]) if noted else prompt
