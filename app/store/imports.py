"""Where an imported session belongs among this database's epochs."""

from app.store.tx import Tx


def last_epoch_within(tx: Tx, profile: str, version: str) -> int:
    """The profile's newest epoch that published `version` or came before it, or 0."""
    number: int | None = tx.value(
        """SELECT max(number) FROM epochs WHERE scope = :scope AND (version = :version OR created_at <
               (SELECT created_at FROM versions WHERE profile = :profile AND id = :version))""",
        scope=f"/{profile}",
        profile=profile,
        version=version,
    )
    return number or 0
