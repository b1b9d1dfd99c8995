"""What the tests of memory, skills and review do again and again."""

import json
import threading
from contextlib import contextmanager

from app.simulator import Call, Reply
from tests.support.world import ok, until

LEARNS = 'toolsets = ["memory", "skills"]\n'
WEATHER = {"name": "weather", "description": "The weather.", "parameters": {"type": "object"}}


def call(tool, /, **arguments):
    return Call(tool, json.dumps(arguments))


def add(content, target="memory"):
    return call("memory", target=target, action="add", content=content)


def skill_md(name, body="Step one.", description="When to use it."):
    return f"---\nname: {name}\ndescription: {description}\n---\n\n{body}\n"


def manage(action, name, **arguments):
    return call("skill_manage", action=action, name=name, **arguments)


def create(name, **parts):
    return manage("create", name, content=skill_md(name, **parts))


def results(request):
    """The tool results that end a request to Anthropic, parsed where they are JSON."""
    texts = [block["content"] for block in request.messages[-1]["content"]]
    return [json.loads(text) if text.startswith(("{", "[")) else text for text in texts]


def use(world, session, *calls):
    """A turn in which the model makes these calls. Returns their results."""
    world.sim.script(Reply(calls=calls), Reply("Done."))
    world.turn(session, "Go on.")
    return results(world.last)


def start_review(world, session):
    ok(world.http.post(f"/sessions/{session}/review"), 202)


def reviews(sim):
    return [request for request in sim.requests if request.purpose == "review"]


def review(world, session, *calls):
    """A review in which the model makes these calls. Returns their results."""
    world.sim.script(Reply(calls=calls), Reply("Done."))
    start_review(world, session)
    world.settle()
    return results(world.last)


@contextmanager
def held_review(world, session, *calls):
    """A review whose model makes these calls only once the block has run."""
    gate, before = threading.Event(), len(reviews(world.sim))
    world.sim.script(Reply(calls=calls, gate=gate))
    start_review(world, session)
    until(lambda: any(request.status for request in reviews(world.sim)[before:]))
    try:
        yield
    finally:
        gate.set()
    world.settle()


def started(world, user="ana", **body):
    session = world.session(user=user, **body)
    world.turn(session, "Hello.")
    return session


def patch_memory(world, *operations, user="ana", **body):
    return world.http.patch(f"/users/{user}/memory", json={"operations": operations, **body})


def remember(world, *texts, **where):
    ok(patch_memory(world, *({"action": "add", "content": text} for text in texts), **where))


def remembered(world, target="memory", user="ana"):
    return [entry["text"] for entry in ok(world.http.get(f"/users/{user}/memory"))[target]["entries"]]


def learned(world, user="ana"):
    return {skill["name"]: skill for skill in ok(world.http.get(f"/users/{user}/skills"))["data"]}


def notices(world, session):
    return [notice["text"] for notice in ok(world.http.get(f"/sessions/{session}/notices"))["data"]]


def compact(world, session):
    for _ in range(3):
        world.turn(session, "A long remark. " * 100)
    world.sim.script(Reply("A summary."))
    ok(world.http.post(f"/sessions/{session}/compact"))
