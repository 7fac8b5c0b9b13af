"""Every row of the table, and JupyterHub's own pages, while the database is away or full."""

from contextlib import ExitStack
from functools import partial

import pytest

from tests.access.conftest import access_hub
from tests.access.table import CALLERS, OK, TABLE, USERS, Row
from tests.access.test_who_may_do_what import Attempt
from tests.access.world import API, World
from tests.support import wait_until
from tests.support.databases import BACKENDS, breakable_database

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

CONFIG = """
import sqlalchemy

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
def wait_for_no_lock(connection, _):
    if type(connection).__module__ == "sqlite3":
        connection.execute("PRAGMA busy_timeout = 0")

# Or on a full database, most requests would get no further than noting their caller's activity.
c.JupyterHub.activity_resolution = 86400
"""
THE_HUBS = [
    Row(route, USERS)
    for route in (
        "GET home",
        "GET spawn/{owner}/{name}",
        "GET token",
        "GET api/user",
        "GET api/users/{owner}",
        "POST api/users/{owner}/tokens",
    )
]
NEED_NO_DATABASE = ("devpod/echo", "devpod/static/", ".pyz", ".whl", "schema.json")


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_route_and_page_says_so_with_503(sandbox, backend):
    with ExitStack() as stack:
        database = stack.enter_context(breakable_database(backend))
        hub = stack.enter_context(access_hub(sandbox, f"{CONFIG}c.JupyterHub.db_url = {database.url!r}"))
        world, wrong, refused_when_full = World(sandbox, hub, stack), [], set()

        def has_recovered():
            return world.with_token(world.tokens["owner"], "GET", f"{API}pods").is_success

        for row in (*THE_HUBS, *TABLE):
            owners = row.answers[CALLERS.index("owner")]
            caller = "owner" if owners in (OK, 302, 409) else "admin"
            usual = row.answers[CALLERS.index(caller)]
            attempt = Attempt(world, row)
            send = partial(attempt.by, caller)
            if attempt.path == f"{API}token":  # which uses one up
                send = partial(world.with_token, world.token_of(caller), attempt.method, attempt.path)
            for outage in (database.away, database.full):
                with outage():
                    answer = send()
                is_as_usual = answer.status_code < 400 if usual == OK else answer.status_code == usual
                may_work = outage == database.full or any(each in row.route for each in NEED_NO_DATABASE)
                says = (
                    "database_unavailable" if attempt.path.startswith("api/") else "cannot use its database"
                )
                if answer.status_code == 503 and says in answer.text:
                    refused_when_full |= {row.route} if outage == database.full else set()
                elif not (is_as_usual and may_work):
                    wrong.append((row.route, outage.__name__, answer.status_code, answer.text[:200]))
                wait_until(has_recovered, what="the hub to use its database again")

        assert wrong == []
        assert refused_when_full >= {f"POST {API}jobs", f"POST {API}pods", "POST api/users/{owner}/tokens"}
        assert world.browsers["owner"].get("devpod/").is_success
        with database.away():
            assert world.with_token(None, "GET", "health").is_success
