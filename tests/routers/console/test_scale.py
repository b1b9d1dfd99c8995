from sqlalchemy import event

from tests.routers.console.pages import shown


def test_no_page_walks_the_whole_ledger_and_breaks_come_from_their_own_index(world):
    session = world.session()
    world.turn(session, "Hello")
    statements = []

    @event.listens_for(world.services.database.engine, "checkout")
    def trace(connection, *_):
        connection.set_trace_callback(statements.append)

    for path in ("/", "/?profile=default", f"/console/sessions/{session}", "/console/chat"):
        shown(world.http.get(path))
    reads = {sql for sql in statements if "FROM calls" in sql or "FROM sessions" in sql}
    assert any("cause IS NOT NULL" in sql for sql in reads)
    for sql in reads:
        plan = world.run(
            world.services.database.read(lambda tx, sql=sql: tx.all(f"EXPLAIN QUERY PLAN {sql}"))
        )
        steps = " ".join(step["detail"] for step in plan)
        assert "SCAN calls" not in steps and "SCAN sessions" not in steps, sql
        assert "calls_by_break" in steps or "cause IS NOT NULL" not in sql or session in sql, sql
