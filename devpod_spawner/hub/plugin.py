"""`Plugin`: the one object through which handlers, spawners and the authenticator reach the rest."""

from functools import cached_property

from traitlets.config import Config

from devpod_spawner.hub.auth.access_checks import AccessChecks
from devpod_spawner.hub.config.operator_config import setting
from devpod_spawner.hub.restored_pods import RestoredPods
from devpod_spawner.hub.running_hub import RunningHub
from devpod_spawner.hub.settings import SettingsError
from devpod_spawner.hub.shares.service import Sharing

SETTINGS_KEY = "devpod"


class Plugin(RunningHub):
    """The running hub, with the parts that are built on it. `configure` puts it in `tornado_settings`."""

    def __deepcopy__(self, _: object) -> "Plugin":
        return self  # traitlets copies every setting

    @cached_property
    def checks(self) -> AccessChecks:
        return AccessChecks(self)

    @cached_property
    def restored(self) -> RestoredPods:
        return RestoredPods(self, self.checks)

    @cached_property
    def sharing(self) -> Sharing:
        return Sharing(self)


def plugin_of(config: Config) -> Plugin:
    plugin = setting(config, "JupyterHub", "tornado_settings", {}).get(SETTINGS_KEY)
    if not isinstance(plugin, Plugin):
        raise SettingsError("End the hub's config with: import devpod_spawner; devpod_spawner.configure(c)")
    return plugin
