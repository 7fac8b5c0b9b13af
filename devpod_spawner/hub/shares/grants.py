"""JupyterHub's own record of each share. Whoever removes that, by JupyterHub's API too, ends the share.

It has one record for a server and a guest, with no port and no end that it enforces. Ours add those.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from jupyterhub import orm

from devpod_spawner.core.pods.shares import Share
from devpod_spawner.hub.auth.scopes import SHARED_JUPYTERLAB, SHARED_PORT

# The first scope of each tells ours from the shares that users make with JupyterHub alone.
_FOR_A_PORT = (SHARED_PORT,)
_FOR_JUPYTERLAB = (SHARED_JUPYTERLAB, "access:servers")


def _scopes(share: Share) -> list[str]:
    names = _FOR_A_PORT if share.port else _FOR_JUPYTERLAB
    return [f"{name}!server={share.owner_name}/{share.server}" for name in names]


def _parties(db: Any, share: Share) -> tuple[Any, Any]:
    owner = orm.User.find(db, share.owner_name)
    return owner and owner.orm_spawners.get(share.server), orm.User.find(db, share.guest_name)


def grant(db: Any, share: Share) -> None:
    orm.Share.grant(db, *_parties(db, share), _scopes(share))


def is_granted(db: Any, share: Share) -> bool:
    server, guest = _parties(db, share)
    row = server and guest and orm.Share.find(db, server, guest)
    return bool(row) and set(_scopes(share)) <= set(row.scopes)


def revoke_all_but(db: Any, shares: Iterable[Share]) -> None:
    needed = defaultdict(set)
    for share in shares:
        needed[share.guest_name].update(_scopes(share))
    for row in db.query(orm.Share).filter(orm.Share.user_id.is_not(None)).all():
        held = {scope.partition("!")[0]: scope for scope in row.scopes}
        ours = [name for names in (_FOR_A_PORT, _FOR_JUPYTERLAB) if names[0] in held for name in names]
        if spare := {held[name] for name in ours if name in held} - needed[row.user.name]:
            orm.Share.revoke(db, row.spawner, row.user, spare)
