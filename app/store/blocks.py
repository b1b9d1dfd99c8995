"""Content-addressed blocks. Sessions with the same static block or pin store it once."""

import msgspec
from sqlmodel import col, delete, select

from app.store.tables import BlockRow, BlockUseRow
from app.store.tx import Tx
from app.values.base import Value, digest_of, dumps
from app.values.prefix import Pin, Prefix, RequestSettings
from app.values.sessions import Setup


class _StoredPrefix(Value):
    static: str
    session: str
    pin: str
    settings: RequestSettings


def block_id(data: bytes) -> str:
    return digest_of(data)


def _put(tx: Tx, session_id: str, data: bytes) -> str:
    """Store a block for a session and return its id. Storing a block again mends a damaged copy."""
    block = block_id(data)
    insert = "INSERT INTO blocks (id, data) VALUES (:block, :data) ON CONFLICT DO NOTHING"
    tx.run(insert, block=block, data=data)
    # ON CONFLICT DO UPDATE would lock even a sound block, which all of a profile's sessions share.
    tx.run("UPDATE blocks SET data = :data WHERE id = :block AND data <> :data", block=block, data=data)
    tx.run(
        "INSERT INTO block_uses (session_id, block_id) VALUES (:session_id, :block) ON CONFLICT DO NOTHING",
        session_id=session_id,
        block=block,
    )
    return block


def _get(tx: Tx, block: str | None) -> bytes | None:
    data: bytes | None = tx.value("SELECT data FROM blocks WHERE id = :block", block=block)
    return data


def put_setup(tx: Tx, session_id: str, setup: Setup) -> str:
    return _put(tx, session_id, dumps(setup))


def get_setup(tx: Tx, block: str) -> Setup:
    return msgspec.json.decode(_get(tx, block) or b"{}", type=Setup)


def put_prefix(tx: Tx, session_id: str, prefix: Prefix) -> str:
    static, pin = _put(tx, session_id, prefix.static.encode()), _put(tx, session_id, dumps(prefix.pin))
    return _put(tx, session_id, dumps(_StoredPrefix(static, prefix.session, pin, prefix.settings)))


def prefix_id(prefix: Prefix) -> str:
    """Return the id that `put_prefix` would give the prefix, and store nothing."""
    static, pin = block_id(prefix.static.encode()), block_id(dumps(prefix.pin))
    return block_id(dumps(_StoredPrefix(static, prefix.session, pin, prefix.settings)))


def get_prefix(tx: Tx, block: str | None) -> Prefix | None:
    """Return the stored prefix, or None if any part of it is gone."""
    if not (data := _get(tx, block)):
        return None
    stored = msgspec.json.decode(data, type=_StoredPrefix)
    static, pin = _get(tx, stored.static), _get(tx, stored.pin)
    if static is None or not pin:
        return None
    return Prefix(static.decode(), stored.session, msgspec.json.decode(pin, type=Pin), stored.settings)


def release(tx: Tx, session_id: str) -> None:
    """Erase the blocks that only this session uses."""
    blocks = tx.orm.values(
        delete(BlockUseRow).filter_by(session_id=session_id).returning(col(BlockUseRow.block_id))
    )
    # Two sessions erased at once would otherwise each see the other's use, and both keep the block.
    tx.orm.lock_in_order(BlockRow.id, blocks)
    used = select(BlockUseRow).filter_by(block_id=BlockRow.id).exists()
    tx.orm.run(delete(BlockRow).where(tx.orm.among(BlockRow.id, blocks), ~used))
