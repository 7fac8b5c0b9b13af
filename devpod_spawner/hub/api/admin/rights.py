"""A caller's scopes, read once for the whole request."""

from jupyterhub import orm
from jupyterhub.scopes import Scope

from devpod_spawner.core.admin.rights import Reach, Rights
from devpod_spawner.hub.api.base import Call
from devpod_spawner.hub.auth.scopes import MANAGE, OFFBOARD, OVERRULE, SEE


def reach_of(call: Call, scope: str) -> Reach:
    filters = call.parsed_scopes.get(scope, {})
    if filters is Scope.ALL:
        return Reach(everyone=True)
    return Reach(users=frozenset(filters.get("user", ())), groups=frozenset(filters.get("group", ())))


def rights_of(call: Call) -> Rights:
    caller, admins = call.current_user, _hub_admins(call)
    is_user = caller.kind == "user"
    return Rights(
        # A service may have a user's name.
        actor=caller.name if is_user else f"the service {caller.name}",
        see=reach_of(call, SEE),
        manage=reach_of(call, MANAGE),
        offboard=reach_of(call, OFFBOARD),
        overrules=call.has_scope(OVERRULE),
        protected=frozenset() if caller.admin or (is_user and caller.name in admins) else admins,
    )


def _hub_admins(call: Call) -> frozenset[str]:
    """The admins' names. The role can come with a group too, which leaves the user's own flag unset."""
    is_admin, names = orm.Role.name == "admin", call.db.query(orm.User.name)
    found = names.filter(orm.User.admin).union(
        names.join(orm.User.roles).filter(is_admin),
        names.join(orm.User.groups).join(orm.Group.roles).filter(is_admin),
    )
    return frozenset(name for (name,) in found)
