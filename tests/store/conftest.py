from contextlib import closing

import pytest

from devpod_spawner.store.database import Database, database_url


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    given = (
        f"sqlite:///{tmp_path}/a.sqlite"
        if request.param == "sqlite"
        else request.getfixturevalue("postgres_url")
    )
    return database_url(given, "")


@pytest.fixture
def db(url):
    with closing(Database(url)) as database:
        database.migrate()
        yield database
