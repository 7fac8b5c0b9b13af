import asyncio

import pytest
from jupyterhub import orm
from sqlalchemy import text
from sqlalchemy.exc import OperationalError

from devpod_spawner.hub.upstream.database import roll_back_failed_writes


async def test_the_hub_can_read_again_after_a_write_has_failed():
    with orm.new_session_factory()() as db:
        roll_back_failed_writes(db)
        db.execute(text("PRAGMA query_only = ON"))
        db.add(orm.Group(name="lost"))
        with pytest.raises(OperationalError):
            db.flush()
        assert not db.is_active
        await asyncio.sleep(0)
        assert db.query(orm.Group).count() == 0
