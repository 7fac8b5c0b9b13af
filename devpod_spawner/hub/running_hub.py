"""`RunningHub`: the hub and the control layer as the parts of this package see them."""

from collections import defaultdict
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any

from jupyterhub import orm
from jupyterhub.app import JupyterHub
from kubernetes_asyncio.client import ApiClient, Configuration
from kubespawner.clients import load_config
from traitlets.config import Config

from devpod_spawner.cluster.api import KubernetesApi
from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.control.context import Context, log
from devpod_spawner.control.services import Services
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.users.people import Person
from devpod_spawner.hub.config.homes import Home, with_template_fields
from devpod_spawner.hub.config.operator_config import namespace, spawner_setting
from devpod_spawner.hub.config.placement import dev_pod_shape
from devpod_spawner.store.database import Database


def hub_user_key(user: Any) -> str:
    """A lasting key for a hub user. SQLite hands a deleted user's id out again, so the id alone would not do."""
    return _key(user.id, user.created)


@lru_cache(maxsize=2**15)
def _key(user_id: int, created: datetime | None) -> str:
    return f"{user_id}/{created:%Y%m%dT%H%M%S}" if created else str(user_id)


class RunningHub:
    """The hub's application and users, with our settings, database and services."""

    def __init__(self, config: Config, settings: Settings, database: Database, home: Home | None) -> None:
        self.config, self.settings, self.database, self.home = config, settings, database, home

    @property
    def app(self) -> Any:
        return JupyterHub.instance()

    @cached_property
    def services(self) -> Services:
        # The same credentials as KubeSpawner's own client.
        load_config(
            host=spawner_setting(self.config, "k8s_api_host", ""),
            ssl_ca_cert=spawner_setting(self.config, "k8s_api_ssl_ca_cert", ""),
            verify_ssl=spawner_setting(self.config, "k8s_api_verify_ssl", None),
        )
        connection = Configuration.get_default_copy()
        connection.connection_pool_maxsize = 0  # unlimited: followed logs must not crowd out other calls
        api = KubernetesApi(ApiClient(connection), namespace(self.config))
        constraints = Constraints.of(dev_pod_shape(self.config).spec)
        context = Context(self.settings, Cluster(api, self.settings), self.database, constraints=constraints)
        context.directory.hub_users = self._hub_users_with_groups
        return Services(context)

    def spawners(self) -> list[Any]:
        return [spawner for user in self.app.users.values() for spawner in user.spawners.values()]

    def hub_users(self) -> dict[str, str]:
        """Each user's name, by `hub_user_key`."""
        rows = self.app.db.query(orm.User.id, orm.User.created, orm.User.name)
        return {_key(user_id, created): name for user_id, created, name in rows}

    def _hub_users_with_groups(self) -> dict[str, tuple[str, frozenset[str]]]:
        groups = defaultdict(set)
        for user_id, group in self.app.db.query(orm.User.id, orm.Group.name).join(orm.User.groups):
            groups[user_id].add(group)
        rows = self.app.db.query(orm.User.id, orm.User.created, orm.User.name)
        return {_key(each, created): (name, frozenset(groups.get(each, ()))) for each, created, name in rows}

    async def tell_admins(self, message: str, *, but: str = "") -> None:
        """Log the message, and send it as a notice to each admin who still has access."""
        log.warning("%s", message)
        for row in self.app.db.query(orm.User).filter(orm.User.admin, orm.User.name != but).all():
            admin = await self.owner_of(self.app.users[row])
            if not self.services.access.bar(admin):
                await self.services.notices.send(admin, "admin", message)

    async def owner_of(self, user: Any) -> str:
        """The id that a hub user's pods, jobs and disks belong to."""
        pinned = getattr(self.app.authenticator, "pins_names", False)
        return await self.services.people.owner_of(
            hub_user_key(user), user.name, self.hub_users, names_are_pinned=pinned
        )

    async def person(self, user: Any, spawner: Any = None) -> Person:
        """A hub user as the control layer knows them. With a spawner, their disks' folders are that server's."""
        name, groups = user.name, frozenset(group.name for group in user.groups)
        person = Person(await self.owner_of(user), name, groups)
        if spawner or self.settings.volumes["workspace"].sub_path:
            record = self.services.access.record(person.owner)
            return with_template_fields(person, spawner or user.spawner, record)
        return person
