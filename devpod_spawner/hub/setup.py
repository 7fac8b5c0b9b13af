"""`configure(c)`: the one line that operators write."""

from typing import Any

from jupyterhub.proxy import ConfigurableHTTPProxy
from jupyterhub.utils import url_path_join
from traitlets.config import Config
from traitlets.utils.importstring import import_item

from devpod_spawner.control.jobs.launchers import BrokenLauncher, installed_launchers
from devpod_spawner.core.api.request_limits import Throttle
from devpod_spawner.hub import api
from devpod_spawner.hub.api.metrics import OwnerMetrics
from devpod_spawner.hub.auth.scopes import grant_scopes
from devpod_spawner.hub.authenticator_mixin import AuthenticatorMixin
from devpod_spawner.hub.config.homes import common_claim, home_in, make_home_the_workspace
from devpod_spawner.hub.config.operator_config import check_operator_config, setting, with_implied_settings
from devpod_spawner.hub.pages import handlers as pages
from devpod_spawner.hub.plugin import SETTINGS_KEY, Plugin
from devpod_spawner.hub.proxy import ProxyMixin
from devpod_spawner.hub.runner import Runner
from devpod_spawner.hub.settings import SettingsError, load_settings
from devpod_spawner.hub.spawner import DevPodSpawner
from devpod_spawner.hub.upstream.check import check_upstream
from devpod_spawner.hub.upstream.gate import THROTTLE_KEY
from devpod_spawner.hub.upstream.mixins import class_with_mixin
from devpod_spawner.hub.upstream.templates import OurTemplates
from devpod_spawner.store.database import Database, DatabaseError, database_url

_REPLACEABLE_SPAWNERS = (
    "",
    "devpod",
    "kubespawner",
    "kubespawner.KubeSpawner",
    "kubespawner.spawner.KubeSpawner",
)


def configure(c: Config) -> None:
    """Turn a JupyterHub into a devpod hub. Call it last: it builds on what is already set.

    Raises `SettingsError`, which stops the hub, for a setting that cannot work.
    """
    if SETTINGS_KEY in setting(c, "JupyterHub", "tornado_settings", {}):
        raise SettingsError("devpod_spawner.configure(c) is called twice. Keep the last call only.")
    check_upstream()
    home = home_in(c)
    make_home_the_workspace(c, home)
    settings = load_settings(c).model_copy(update={"common_claim": common_claim(c)})
    check_operator_config(c, settings, home and home.mount)
    settings = with_implied_settings(c, settings)
    hub = c.JupyterHub
    hub.spawner_class = _spawner_class(setting(c, "JupyterHub", "spawner_class", ""))
    proxy = setting(c, "JupyterHub", "proxy_class", ConfigurableHTTPProxy)
    hub.proxy_class = class_with_mixin("proxy_class", proxy, ProxyMixin)
    if authenticator := setting(c, "JupyterHub", "authenticator_class", None):
        hub.authenticator_class = class_with_mixin("authenticator_class", authenticator, AuthenticatorMixin)
    grant_scopes(c)
    try:
        installed_launchers()
        url = database_url(settings.db_url, setting(c, "JupyterHub", "db_url", "sqlite:///jupyterhub.sqlite"))
        shares_the_hubs = not settings.db_url and url.get_backend_name() == "postgresql"
        database = Database(url, **(setting(c, "JupyterHub", "db_kwargs", {}) if shares_the_hubs else {}))
        database.migrate()
    except (BrokenLauncher, DatabaseError) as error:
        raise SettingsError(str(error)) from None

    plugin = Plugin(c, settings, database, home)
    for_handlers = {SETTINGS_KEY: plugin, THROTTLE_KEY: Throttle(settings.requests)}
    hub.tornado_settings = {**setting(c, "JupyterHub", "tornado_settings", {}), **for_handlers}
    handlers = [*pages.HANDLERS, *api.handlers(), ("/devpod/metrics", OwnerMetrics)]
    hub.extra_handlers = [*setting(c, "JupyterHub", "extra_handlers", []), *handlers]
    jinja = setting(c, "JupyterHub", "jinja_environment_options", {})
    hub.jinja_environment_options = jinja | {"extensions": [*jinja.get("extensions", []), OurTemplates]}
    ours = {
        "devpod_banner": settings.banner,
        "devpod_board": settings.queue.public,
        "devpod_waiting_page": lambda _: pages.waiting_page,
        "devpod_announcements": lambda user: plugin.services.announcements.current() if user else [],
        "devpod_hold": lambda user: user and plugin.services.network.hold,
    }
    hub.template_vars = setting(c, "JupyterHub", "template_vars", {}) | ours
    hub.default_url = setting(c, "JupyterHub", "default_url", None) or _dashboard_url
    hub.allow_named_servers = setting(c, "JupyterHub", "allow_named_servers", True)
    if (host := setting(c, "JupyterHub", "subdomain_host", "")) and not host.startswith("http://"):
        # Otherwise a page on one user's subdomain can set cookies for the hub and for the others.
        hub.cookie_host_prefix_enabled = setting(c, "JupyterHub", "cookie_host_prefix_enabled", True)
    # Stopping the hub must not stop the training runs.
    hub.cleanup_servers = setting(c, "JupyterHub", "cleanup_servers", False)
    # A refusal is an answer, not a fault: a full cluster must not add up to the hub exiting.
    c.DevPodSpawner.consecutive_failure_limit = 0
    Runner(plugin).start_with_the_hub()


def _dashboard_url(handler: Any) -> str:
    return str(url_path_join(handler.hub.base_url, "devpod/"))


def _spawner_class(given: Any) -> type[DevPodSpawner]:
    name = given if isinstance(given, str) else f"{given.__module__}.{given.__name__}"
    if name in _REPLACEABLE_SPAWNERS:
        return DevPodSpawner
    try:
        chosen = import_item(name) if isinstance(given, str) and "." in name else given
    except ImportError as error:
        raise SettingsError(
            f"JupyterHub.spawner_class is {name}, which cannot be imported: {error}."
        ) from None
    if isinstance(chosen, type) and issubclass(chosen, DevPodSpawner):
        return chosen
    raise SettingsError(
        f"JupyterHub.spawner_class is {name}. Remove it, or make it a subclass of DevPodSpawner."
    )
