"""Says what a request asks the provider for, beyond its text: models, and things that are stored."""

import re

from app.errors import Invalid
from app.services.relay import references
from app.services.relay.body import Body
from app.services.relay.references import Names, forgivingly

MAX_MODEL_LENGTH = 256
_WITH_IDS = ("container", "conversation", "previous_response_id", "prompt")
_HOLDING_IDS = ("prompt_cache_options", "thread")
_MAY_NAME = re.compile(rb'ids?"|container"|conversation"|audio"|model"|\\u00')


def names_in(body: Body) -> Names:
    if body.unread is None:
        named = [part.item.names for part in body.tools + body.history]
    else:
        named = [
            references.in_slice(forgivingly(raw)) for raw in body.unread if _MAY_NAME.search(memoryview(raw))
        ]
    members = {name: body.value(name) for name in _WITH_IDS}
    ids = references.ids_in([members, *map(body.value, _HOLDING_IDS)])
    labels, models = list[str](), list[str]()
    for names in filter(None, named):
        ids += names.ids
        labels += names.labels
        models += names.models
    return Names(tuple(ids), tuple(labels), tuple(models))


def held_by(body: Body) -> list[str]:
    """A conversation or a container that was made elsewhere belongs to the first tenant to use it."""
    return references.ids_in({name: body.value(name) for name in ("container", "conversation")})


def models_in(body: Body | None, names: Names) -> list[str]:
    """List every model that the request could be billed for, or refuse a request that leaves it unclear."""
    if body is None or not (model := body.text("model")):
        raise _refusal("model", "none can be read in this body")
    models = [model, *names.models]
    for member in ("fallbacks", "models"):  # the second is OpenRouter's
        listed = body.value(member)
        for entry in listed if isinstance(listed, list) else [None] if listed else ():
            if not isinstance(name := entry.get("model") if isinstance(entry, dict) else entry, str):
                raise _refusal(member, "this has to be a list that names each of its own")
            models.append(name)
    return [name[:MAX_MODEL_LENGTH] for name in dict.fromkeys(models)]


def _refusal(member: str, cause: str) -> Invalid:
    return Invalid(
        "model_not_allowed", f"{member}: this profile lists the models that it offers, and {cause}."
    )
