"""The hub's periodic update of last activity, which would make four queries for each server without a pause."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from devpod_spawner.cluster.pacing import yielding

# Up to here the hub's own update is over in about 100 ms.
_FEW_SERVERS = 80


def update_activity_in_slices(app: Any) -> None:
    """Call it before the hub's start is over. A hub with few servers keeps its own update."""
    app.update_last_activity = partial(_update, app, app.update_last_activity)


async def _update(app: Any, the_hubs_own: Any) -> None:
    if app.users.count_active_users()["active"] <= _FEW_SERVERS:
        await the_hubs_own()
        return
    routes, users = await app.proxy.get_all_routes(), {user.name: user for user in app.users.values()}
    seen = []
    async for data in yielding(route["data"] for route in routes.values()):
        if data.get("user") in users and "server_name" in data and "last_activity" in data:
            at = datetime.fromisoformat(data["last_activity"])
            seen.append((data, at.astimezone(UTC).replace(tzinfo=None) if at.tzinfo else at))
    # No pause from here to the commit, since requests share the session.
    for data, at in seen:
        user = users[data["user"]]
        if user.id in app.users and (server := user.orm_spawners.get(data["server_name"])):
            for row in (user.orm_user, server):
                if row.last_activity is None or row.last_activity < at:
                    row.last_activity = at
    try:
        app.db.commit()
    except SQLAlchemyError:
        app.log.exception("The servers' last activity could not be stored")
        app.db.rollback()
        return
    # It reads the routes anew: servers may have started or stopped meanwhile.
    await app.proxy.check_routes(app.users, app.tornado_settings["services"])
