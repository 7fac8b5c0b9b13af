"""The task that runs beside the hub: the watches, the controller loop and the hub's own steps in it."""

import asyncio
from contextlib import suppress
from urllib.parse import urljoin

from jupyterhub.app import JupyterHub
from prometheus_client import REGISTRY

from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.admin.gauges import HubCollector
from devpod_spawner.control.context import log
from devpod_spawner.control.steps import HubParts, run_controller
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core.storage.disks import storage_warnings
from devpod_spawner.core.storage.shared_volumes import mount_paths, shared_warnings
from devpod_spawner.hub.authenticator_mixin import AuthenticatorMixin
from devpod_spawner.hub.config.operator_config import spawner_setting, values_of
from devpod_spawner.hub.config.placement import dev_pod_shape
from devpod_spawner.hub.memory import tend_memory
from devpod_spawner.hub.plugin import Plugin
from devpod_spawner.hub.pods.queued_starter import QueuedPodStarter
from devpod_spawner.hub.proxy import ProxyMixin
from devpod_spawner.hub.upstream.database import roll_back_after_outages
from devpod_spawner.hub.upstream.gate import put_gate_before
from devpod_spawner.hub.upstream.last_activity import update_activity_in_slices
from devpod_spawner.hub.upstream.mixins import ensure_mixin
from devpod_spawner.hub.upstream.outages import answer_outages_with_503
from devpod_spawner.hub.upstream.private import wait_until_started
from devpod_spawner.hub.upstream.refused_spawns import filter_refused_spawns

# The event loop holds its tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()


class Runner:
    """Starts and ends with the hub."""

    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        self._following = Tasks("Following the server of")

    def start_with_the_hub(self) -> None:
        # The hub has no start hook, but it loads its config inside its loop, and cancels all tasks at the end.
        with suppress(RuntimeError):
            _tasks.add(asyncio.get_running_loop().create_task(self._run_or_end_the_hub()))

    async def _run_or_end_the_hub(self) -> None:
        try:
            await self._run()
        except (Exception, asyncio.CancelledError):
            if (task := asyncio.current_task()) and task.cancelling():  # by the hub, which is ending
                raise
            # A hub that served on would take requests, but have no queue, leases or culling.
            log.critical("devpod-spawner cannot go on, so the hub ends. Running work stays.", exc_info=True)
            raise SystemExit(1) from None

    async def _run(self) -> None:
        plugin = self._plugin
        while not (JupyterHub.initialized() and hasattr(plugin.app, "tornado_application")):
            await asyncio.sleep(0.02)
        app = plugin.app
        put_gate_before(app.tornado_application, app.hub_prefix, plugin.settings.requests)
        answer_outages_with_503(app.tornado_application)
        roll_back_after_outages(app.db)
        filter_refused_spawns(app.log)
        update_activity_in_slices(app)
        ensure_mixin(app.authenticator, AuthenticatorMixin)
        ensure_mixin(app.proxy, ProxyMixin)
        try:
            services = plugin.services
        except Exception as error:
            log.critical("Kubernetes is out of reach: %s Run the hub in a cluster, or set KUBECONFIG.", error)
            raise SystemExit(1) from None
        services.ssh.fetch_github_keys = getattr(app.authenticator, "fetch_keys", None)
        if public := app.public_url or app.subdomain_host:
            services.sender.dashboard_url = urljoin(public, f"{app.hub_prefix}devpod/")
        plugin.checks.install()
        REGISTRY.register(
            metrics := HubCollector(services.context, services.idle, services.queue, services.network)
        )
        parts = HubParts(
            prepare=self._prepare,
            check_access=plugin.checks.reconcile,
            settle_pods=self._settle_pods,
            follow_servers=self._follow_servers,
            settle_shares=plugin.sharing.reconcile,
            start_queued_pods=QueuedPodStarter(plugin).start_the_ready,
            watch_proxy=app.proxy.restore_routes_after_restarts,
            tend_memory=tend_memory,
            tell_admins=plugin.tell_admins,
            pod_shape=dev_pod_shape(plugin.config),
        )
        try:
            await run_controller(services, parts)
        finally:
            REGISTRY.unregister(metrics)
            await services.cluster.api.close()
            plugin.database.close()

    async def _prepare(self) -> None:
        plugin, services = self._plugin, self._plugin.services
        await wait_until_started(plugin.app)
        with suppress(Exception):
            await services.cluster.current()
            await plugin.checks.settle_users()  # so that the first pass knows whose each pod and job is
        for warning in storage_warnings(plugin.settings, services.cluster.storage_classes.items):
            log.warning(warning)
        mounted = mount_paths(values_of(spawner_setting(plugin.config, "volume_mounts", None)))
        for warning in shared_warnings(plugin.settings, mounted):
            log.warning(warning)

    async def _settle_pods(self) -> None:
        plugin = self._plugin
        await plugin.restored.take_back_once()
        await plugin.services.pods.reconcile({each.pod_name for each in plugin.spawners() if each.active})

    async def _follow_servers(self) -> None:
        async for spawner in yielding(self._plugin.spawners()):
            if spawner.ready and self._following.backoff.is_due(spawner.pod_name):
                with self._following.own_failure(spawner.pod_name):
                    await spawner.follow_pod()
        await self._plugin.app.proxy.drop_stale_pod_routes(self._plugin.services.cluster)
