"""The hub's periodic look at the proxy, which left to itself holds up everything for as long as it has routes."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from jupyterhub.app import JupyterHub
from sqlalchemy.exc import SQLAlchemyError

from devpod_spawner.cluster.pacing import yielding

_SERVERS_IN_A_COMMIT = 20


def pace_activity_updates(app: Any) -> None:
    """Before the hub starts its timers."""
    if type(app).update_last_activity is JupyterHub.update_last_activity:
        app.update_last_activity = partial(_update_last_activity, app)


async def _update_last_activity(app: Any) -> None:
    """As the hub's own, but in slices, and with no query for a user who is in memory."""
    began, routes = _now(), await app.proxy.get_all_routes()
    data = [route["data"] for route in routes.values() if {"user", "server_name"} <= route["data"].keys()]
    users, active = {user.name: user for user in app.users.values()}, 0
    recently = began - timedelta(seconds=app.active_user_window)
    batches = (
        data[start : start + _SERVERS_IN_A_COMMIT] for start in range(0, len(data), _SERVERS_IN_A_COMMIT)
    )
    async for batch in yielding(batches):
        try:
            active += sum(seen > recently for seen in _note_activity(batch, users))
            app.db.commit()
        except SQLAlchemyError:
            app.log.exception("The users' last activity could not be stored")
            app.db.rollback()
            return
    if statsd := getattr(app, "statsd", None):  # JupyterHub 5
        statsd.gauge("users.running", len(data))
        statsd.gauge("users.active", active)
    # It reads the routes again, since servers have come and gone meanwhile.
    await app.proxy.check_routes(app.users, app._service_map)


def _note_activity(routes: Sequence[Mapping[str, Any]], users: Mapping[str, Any]) -> list[datetime]:
    """Returns when each route's user was last active."""
    noted = []
    for route in routes:
        user = users.get(route["user"])
        if user and route.get("last_activity") and (server := user.orm_spawners.get(route["server_name"])):
            seen = _as_stored(route["last_activity"])
            for row in (user.orm_user, server):
                if row.last_activity is None or row.last_activity < seen:
                    row.last_activity = seen
            noted.append(user.last_activity)
    return noted


def _as_stored(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def pace_extra_routes(proxy: Any) -> Callable[..., Awaitable[None]]:
    """Each check adds every extra route again, all at once. They now take turns.

    Returns the proxy's own `add_route`, for a new route that must not wait behind them.
    """
    add_route: Callable[..., Awaitable[None]] = proxy.add_route
    turn = asyncio.Lock()

    async def add_in_turn(spec: str, target: str, data: Any) -> None:
        if data != {"extra": True}:
            await add_route(spec, target, data)
            return
        async with turn:
            if present := proxy.extra_routes.get(spec):  # its pod may have gone or moved meanwhile
                await add_route(spec, present, data)

    proxy.add_route = add_in_turn
    return add_route
