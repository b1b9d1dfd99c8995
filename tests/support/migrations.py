"""Finds what a migration does that the previous release could not serve through."""

import io
import re

from alembic.migration import MigrationContext
from alembic.operations import Operations

LAST_WITH_DOWNTIME = "0009"

UNUSED = {}
"""The tables, `table.column`s and indexes that `tables.py` has let go, each with the migration that the first
release without it added. A migration may drop one once `OLDEST` has reached that."""

_NAME = r'"?(\w+)"?'
_CONSTANT = r"DEFAULT (?:'[^']*'|-?[\d.]+)"
_PLAIN_TYPE = r"(?:TEXT|BIGINT|DOUBLE PRECISION|BYTEA)"


def statements_of(upgrade):
    """Return the SQL that a migration sends to PostgreSQL. One that reads rows raises an error."""
    output = io.StringIO()
    options = {"as_sql": True, "output_buffer": output, "literal_binds": True}
    with Operations.context(MigrationContext.configure(dialect_name="postgresql", opts=options)):
        upgrade()
    return [" ".join(sql.split()) for sql in output.getvalue().split(";\n") if sql.strip()]


def breaking(statements, oldest, unused=UNUSED):
    """Return the statements that are not on the list of harmless ones in CONTRIBUTING.md."""
    new_tables = set()

    def is_harmless(sql):
        if found := re.fullmatch(rf"CREATE TABLE {_NAME} \(.*\)", sql):
            new_tables.add(found[1])
            # The previous release erases rows without knowing what refers to them.
            references = re.findall(rf"REFERENCES {_NAME} \([^)]*\)( ON DELETE (?:CASCADE|SET NULL))?", sql)
            return all(follows or table in new_tables for table, follows in references)
        if found := re.match(rf"CREATE (?:UNIQUE )?INDEX \S+ ON {_NAME} ", sql):
            return found[1] in new_tables
        if found := re.match(rf"INSERT INTO {_NAME} \([^)]*\) VALUES ", sql):
            return found[1] in new_tables
        if found := re.fullmatch(rf"(?:DROP TABLE|DROP INDEX|ALTER TABLE {_NAME} DROP COLUMN) {_NAME}", sql):
            since = unused.get(".".join(filter(None, found.groups())))
            return since is not None and since <= oldest
        adds = rf"ADD COLUMN \S+ {_PLAIN_TYPE}(?: {_CONSTANT}(?: NOT NULL)?)?"
        return bool(re.fullmatch(rf"ALTER TABLE \S+ (?:{adds}|ALTER COLUMN \S+ SET {_CONSTANT})", sql))

    return [sql for sql in statements if not is_harmless(sql)]
