"""What differs between two versions of a profile."""

from typing import Any

from app.services.profiles.diffs import PromptDiffs
from app.values.profile import Version
from app.values.rollouts import Change


async def between(diffs: PromptDiffs, old: Version | None, new: Version) -> Change:
    if old is None or old.id == new.id:
        return Change("", (), ())
    return Change(
        diff=await diffs.unified(old, new),
        settings=_differing(_settings(old), _settings(new)),
        skills=_differing({s.name: s for s in old.skills}, {s.name: s for s in new.skills}),
    )


def alters_prefix(old: Version, new: Version) -> bool:
    """Whether a rebuild is sure to give other bytes. Memory and plugins may change them besides."""

    def in_prefix(version: Version) -> tuple[object, ...]:
        config, provider = version.config, version.config.provider
        sent = provider and (provider.kind, provider.extra)
        return version.static, config.model, config.session_id_in_prompt, sent

    return in_prefix(old) != in_prefix(new)


def _settings(version: Version) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in version.config.model_dump(mode="json").items():
        flat |= (
            {f"{name}.{key}": item for key, item in value.items()}
            if isinstance(value, dict)
            else {name: value}
        )
    return flat


def _differing(old: dict[str, Any], new: dict[str, Any]) -> tuple[str, ...]:
    return tuple(sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name)))
