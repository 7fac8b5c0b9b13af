"""The object that ties the control layer to one running hub."""

import asyncio
from collections import defaultdict
from contextlib import suppress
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
from devpod_spawner.cluster.garbage import keep_collections_short
from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.context import Context, log
from devpod_spawner.control.services import Services
from devpod_spawner.control.steps import HubParts, run_controller
from devpod_spawner.control.tasks import Tasks, keep_running
from devpod_spawner.core.queue.admission import Constraints
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage.disks import storage_warnings
from devpod_spawner.core.storage.shared_volumes import mount_paths, shared_warnings
from devpod_spawner.core.users.people import Person
from devpod_spawner.hub.api.metrics import in_the_hubs_metrics
from devpod_spawner.hub.auth.access_checks import AccessChecks
from devpod_spawner.hub.operator_config import namespace, setting, spawner_setting, values_of
from devpod_spawner.hub.pods.homes import Home, with_template_fields
from devpod_spawner.hub.pods.pod_shape import dev_pod_shape
from devpod_spawner.hub.pods.restored import RestoredPods
from devpod_spawner.hub.settings import SettingsError
from devpod_spawner.hub.upstream.database import roll_back_failed_writes
from devpod_spawner.hub.upstream.gate import put_gate_before
from devpod_spawner.hub.upstream.pod_routes import PodRoutes
from devpod_spawner.hub.upstream.proxy_watch import outlast_proxy_restarts
from devpod_spawner.hub.upstream.route_checks import pace_activity_updates
from devpod_spawner.hub.upstream.user_deletion import follow_user_deletions
from devpod_spawner.store.database import Database

SETTINGS_KEY = "devpod"


def plugin_of(config: Config) -> "Plugin":
    plugin = setting(config, "JupyterHub", "tornado_settings", {}).get(SETTINGS_KEY)
    if not isinstance(plugin, Plugin):
        raise SettingsError("End the hub's config with: import devpod_spawner; devpod_spawner.configure(c)")
    return plugin


def hub_user_key(user: Any) -> str:
    """SQLite hands a deleted user's id out again, so the id alone would not do."""
    return _key(user.id, user.created)


@lru_cache(maxsize=2**15)
def _key(user_id: int, created: datetime | None) -> str:
    return f"{user_id}/{created:%Y%m%dT%H%M%S}" if created else str(user_id)


class Plugin:
    def __init__(
        self, config: Config, settings: Settings, database: Database, home: Home | None = None
    ) -> None:
        self.home = home
        self.settings = settings
        self.database = database
        self._config = config
        self._task: asyncio.Task[None] | None = None
        self._following = Tasks("Following the server of")
        self.restored = RestoredPods(self)

    def __deepcopy__(self, _: object) -> "Plugin":
        # traitlets copies every setting, and this one travels in `tornado_settings`.
        return self

    @property
    def app(self) -> Any:
        return JupyterHub.instance()

    @cached_property
    def services(self) -> Services:
        # The same credentials as KubeSpawner's own client.
        load_config(
            host=spawner_setting(self._config, "k8s_api_host", ""),
            ssl_ca_cert=spawner_setting(self._config, "k8s_api_ssl_ca_cert", ""),
            verify_ssl=spawner_setting(self._config, "k8s_api_verify_ssl", None),
        )
        connection = Configuration.get_default_copy()
        connection.connection_pool_maxsize = 0  # unlimited: followed logs must not crowd out other calls
        api = KubernetesApi(ApiClient(connection), namespace(self._config))
        constraints = Constraints.of(dev_pod_shape(self._config).spec)
        context = Context(self.settings, Cluster(api, self.settings), self.database, constraints=constraints)
        context.directory.hub_users = self._hub_users_with_groups
        return Services(context)

    @cached_property
    def pod_routes(self) -> PodRoutes:
        return PodRoutes(self.app.proxy, self.services.cluster)

    @cached_property
    def checks(self) -> AccessChecks:
        return AccessChecks(self)

    def start_with_the_hub(self) -> None:
        """The hub has no start hook, but it loads its config inside its loop, and cancels all tasks at the end."""
        with suppress(RuntimeError):
            self._task = self._task or asyncio.get_running_loop().create_task(self._run_or_end_the_hub())

    async def _run_or_end_the_hub(self) -> None:
        """A hub that served on would take requests, but have no queue, leases or culling."""
        try:
            await self._run()
        except (Exception, asyncio.CancelledError):
            if self._task and self._task.cancelling():  # by the hub, which is ending
                raise
            log.critical("devpod-spawner cannot go on, so the hub ends. Running work stays.", exc_info=True)
            raise SystemExit(1) from None

    async def _run(self) -> None:
        while not JupyterHub.initialized():
            await asyncio.sleep(0.02)
        pace_activity_updates(self.app)
        await asyncio.gather(keep_running("Garbage collection", keep_collections_short), self._serve())

    async def _serve(self) -> None:
        while not hasattr(self.app, "tornado_application"):
            await asyncio.sleep(0.02)
        put_gate_before(self.app.tornado_application, self.app.hub_prefix, self.settings.requests)
        roll_back_failed_writes(self.app.db)
        try:
            services = self.services
        except Exception as error:
            log.critical("Kubernetes is out of reach: %s Run the hub in a cluster, or set KUBECONFIG.", error)
            raise SystemExit(1) from None
        self.pod_routes.adopt_at_the_first_check()
        services.ssh.fetch_github_keys = getattr(self.app.authenticator, "fetch_keys", None)
        follow_user_deletions(self)
        self.checks.install()
        try:
            with in_the_hubs_metrics(services):
                await asyncio.gather(
                    run_controller(services, self._parts()), outlast_proxy_restarts(self.app)
                )
        finally:
            await services.cluster.api.close()
            self.database.close()

    async def _prepare(self) -> None:
        await asyncio.shield(self.app._start_future)
        with suppress(Exception):
            await self.services.cluster.current()
            await self.checks.settle_users()  # so that the first pass knows whose each pod and job is
        for warning in storage_warnings(self.settings, self.services.cluster.storage_classes.items):
            log.warning(warning)
        mounted = mount_paths(values_of(spawner_setting(self._config, "volume_mounts", None)))
        for warning in shared_warnings(self.settings, mounted):
            log.warning(warning)

    def _parts(self) -> HubParts:
        # It needs the hub's handlers, which need this module.
        from devpod_spawner.hub.pods.queued_starter import QueuedPodStarter

        return HubParts(
            prepare=self._prepare,
            check_access=self.checks.reconcile,
            settle_pods=self._settle_pods,
            follow_servers=self.settle_servers,
            start_queued_pods=QueuedPodStarter(self).start_the_ready,
            tell_admins=self.tell_admins,
            pod_shape=dev_pod_shape(self._config),
        )

    async def _settle_pods(self) -> None:
        await self.restored.take_back_once()
        await self.services.pods.reconcile({each.pod_name for each in self.spawners() if each.active})

    async def settle_servers(self) -> None:
        async for spawner in yielding(self.spawners()):
            if spawner.ready and self._following.backoff.is_due(spawner.pod_name):
                with self._following.own_failure(spawner.pod_name):
                    await spawner.follow_pod()
        await self.pod_routes.drop_the_stale()

    def spawners(self) -> list[Any]:
        return [spawner for user in self.app.users.values() for spawner in user.spawners.values()]

    key_of = staticmethod(hub_user_key)

    def hub_users(self) -> dict[str, str]:
        rows = self.app.db.query(orm.User.id, orm.User.created, orm.User.name)
        return {_key(user_id, created): name for user_id, created, name in rows}

    def _hub_users_with_groups(self) -> dict[str, tuple[str, frozenset[str]]]:
        groups = defaultdict(set)
        for user_id, group in self.app.db.query(orm.User.id, orm.Group.name).join(orm.User.groups):
            groups[user_id].add(group)
        rows = self.app.db.query(orm.User.id, orm.User.created, orm.User.name)
        return {_key(each, created): (name, frozenset(groups.get(each, ()))) for each, created, name in rows}

    async def tell_admins(self, message: str, *, but: str = "") -> None:
        """In the hub's log, and by a notice to each admin who still has access."""
        log.warning("%s", message)
        for row in self.app.db.query(orm.User).filter(orm.User.admin, orm.User.name != but).all():
            admin = await self.person(self.app.users[row])
            if not self.services.access.bar(admin.owner):
                await self.services.notices.send(admin.owner, "admin", message)

    async def person(self, user: Any, spawner: Any = None) -> Person:
        """With a spawner, the folders of their disks are those of that server."""
        name, groups = user.name, frozenset(group.name for group in user.groups)
        pinned = getattr(self.app.authenticator, "pins_names", False)
        owner = await self.services.people.owner_of(
            hub_user_key(user), name, self.hub_users, names_are_pinned=pinned
        )
        person = Person(owner, name, groups)
        if spawner or self.settings.volumes["workspace"].sub_path:
            return with_template_fields(person, spawner or user.spawner, self.services.access.record(owner))
        return person
