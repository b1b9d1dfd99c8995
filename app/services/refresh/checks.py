"""The checks that refuse a refresh or a push before anything is stored."""

from operator import attrgetter

from app.errors import BrokenProfile, Conflict, Invalid
from app.providers import geography
from app.services.model_calls.targets import Targets
from app.services.prefix.compaction import threshold
from app.services.refresh.reach import left_geography
from app.store import epochs
from app.store.tx import Tx
from app.values.epochs import Epoch, Mode
from app.values.messages import text_tokens
from app.values.profile import Kind, ProfileConfig, ProfileFiles, Version
from app.values.rollouts import Preview, RefreshRequest


def check_request(request: RefreshRequest) -> None:
    one_session = request.session_id is not None
    waits = request.mode in (Mode.WHEN_COLD, Mode.APPEND)
    for wrong, detail in (
        (not 0 < request.percent <= 100, "percent: must be above 0 and at most 100."),
        (request.deadline is not None and not request.deadline > 0, "deadline: must be longer than nothing."),
        (request.deadline is not None and not waits, "deadline: goes with mode when_cold or append."),
        (one_session and request.percent < 100, "percent: goes with a profile, not with one session."),
        (
            one_session and request.mode is Mode.NEW_SESSIONS,
            "mode: new_sessions would never reach this session.",
        ),
    ):
        if wrong:
            raise Invalid("invalid_request", detail)


def check_not_emptied(profile: str, before: ProfileConfig, files: ProfileFiles) -> None:
    if before.model_fields_set and "profile.toml" in files.blank:
        raise BrokenProfile(
            f"profiles/{profile}/profile.toml",
            "is empty, as during a save. To drop every setting on purpose, leave a comment in it.",
        )


async def check_fits(targets: Targets, version: Version) -> None:
    size = text_tokens(version.static)
    limit = threshold(version.config, await targets.of_profile(version.config))
    if limit is not None and size >= limit:
        raise Invalid(
            "prompt_too_large",
            f"The prompt alone takes about {size} tokens, and a history is compacted at {limit}, so "
            "every turn would fail. Shorten it, or raise context_window or the compaction threshold.",
        )


def check_geography(targets: Targets, in_force: ProfileConfig, restored: ProfileConfig) -> None:
    """Refuse a stored version whose model lets Bedrock process requests where the profile no longer does."""
    provider, model = targets.provider(in_force), targets.model(in_force)
    is_confined = provider.kind is Kind.BEDROCK and geography(provider, model) != "global"
    if is_confined and left_geography(in_force, restored, targets):
        raise Conflict(
            "leaves_geography",
            f"That version's model, {targets.model(restored)}, could be processed outside the geography of "
            f"{model}. If that is meant, name it in the profile's files, and refresh.",
        )


def check_preview(tx: Tx, preview: Preview | None, asked: Epoch) -> None:
    """Refuse an outdated dry run. Hold the epoch counter's lock, so that only one confirmation passes."""
    if preview is None:
        return
    if preview.version != asked.version:
        raise Conflict("preview_outdated", "The files changed after the dry run.")
    if any(epoch.number > preview.newest_epoch for epoch in epochs.page(tx, asked.profile, None, 1)):
        raise Conflict("preview_outdated", "The profile was refreshed after the dry run.")


def check_repeats(request: RefreshRequest, asked: Epoch, earlier: Epoch) -> None:
    """Refuse a key that comes back with a request that differs in any field."""
    same = earlier.request_digest == asked.request_digest
    if earlier.request_digest is None:  # an earlier release recorded it, so only its own fields are known
        fields = attrgetter("profile", "session_id", "mode", "percent")
        same = fields(earlier) == fields(asked) and request.version in (None, earlier.version)
        same = same and not request.steps
    if not same:
        raise Invalid(
            "idempotency_key_reused", "This Idempotency-Key was used for another refresh. Use a new key."
        )
