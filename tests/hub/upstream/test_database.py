import asyncio

import pytest
from jupyterhub import orm
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError, OperationalError

from devpod_spawner.hub.upstream.database import roll_back_after_outages
from tests.support.databases import PostgresDatabase


async def test_the_hub_can_read_again_after_a_write_has_failed():
    with orm.new_session_factory()() as db:
        roll_back_after_outages(db)
        db.execute(text("PRAGMA query_only = ON"))
        db.add(orm.Group(name="lost"))
        with pytest.raises(OperationalError):
            db.flush()
        assert not db.is_active
        await asyncio.sleep(0)
        assert db.query(orm.Group).count() == 0


@pytest.mark.parametrize("outage", ["away", "full"])
async def test_and_after_any_other_statement_has_on_postgresql(postgres_url, outage):
    with orm.new_session_factory(postgres_url)() as db:
        roll_back_after_outages(db)
        assert db.query(orm.Group).count() == 0
        with getattr(PostgresDatabase(postgres_url), outage)():
            for _ in range(2):  # on the connection that was dropped, and on a new one
                with pytest.raises(DBAPIError):
                    db.query(orm.Group).delete()
                await asyncio.sleep(0)
            assert not db.in_transaction() or outage == "away"
        assert db.query(orm.Group).count() == 0
