"""Users whose place in a canary is known."""

from itertools import count, islice

from app.services.profiles.epochs import bucket_of, cohort_size


def users_in(low, high, how_many, tenant="default"):
    """Return the names of users whom a canary of `high` percent covers, and one of `low` does not."""
    wanted, names = range(cohort_size(low), cohort_size(high)), (f"user-{n}" for n in count())
    return list(islice((name for name in names if bucket_of(tenant, name, "") in wanted), how_many))
