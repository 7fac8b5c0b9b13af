"""The check at start that JupyterHub and its plugins are versions that we test, and have all that we rely on."""

import inspect
from collections.abc import Iterator
from importlib.metadata import version
from pkgutil import resolve_name

from devpod_spawner.hub.settings import SettingsError

# hub/requirements.txt and sandbox/host/environments.py name the same.
TESTED_VERSIONS = {
    "jupyterhub": ("5.5", "6.1"),
    "jupyterhub-kubespawner": ("7.0", "7.1"),
    "oauthenticator": ("17.4",),
}

# The private or undocumented names that we use, by their owner. A method stands for the attributes that it sets.
RELIED_ON = {
    "jupyterhub.app:JupyterHub.initialize": "_start_future",
    "jupyterhub.app:JupyterHub.init_tornado_application": "tornado_application",
    "jupyterhub.app:JupyterHub.start": "update_last_activity",
    "jupyterhub.handlers.base:BaseHandler": "spawn_single_user",
    "jupyterhub.handlers.base:BaseHandler.get_current_user": "_jupyterhub_user",
    "jupyterhub.objects:Server": "wait_up",
    "jupyterhub.orm:User": "_orm_spawners",
    "jupyterhub.proxy:ConfigurableHTTPProxy": "api_request",
    "jupyterhub.scopes": "_resolve_requested_scopes",
    "jupyterhub.spawner:Spawner": "_failed _get_oauth_client_allowed_scopes _run_apply_user_options "
    "_spawn_future _stop_pending apply_group_overrides poll_and_notify run_post_stop_hook",
    "jupyterhub.user:User": "_auth_refreshed _new_spawner",
    "kubespawner:KubeSpawner": "_expand_user_properties _get_initialized_profile_list _get_pod_url "
    "_render_options_form",
    "oauthenticator.oauth2:OAuthenticator": "_token_to_auth_model",
    "tornado.web:Application": "log_request",
    "tornado.web:Application.__init__": "wildcard_router",
    "tornado.web:RequestHandler.clear": "_write_buffer",
}


def check_upstream() -> None:
    """Raise `SettingsError`, naming each untested version and each name that has gone."""
    if problems := [*_untested_versions(), *_missing_names()]:
        raise SettingsError("\n".join(problems))


def _untested_versions() -> Iterator[str]:
    for package, tested in TESTED_VERSIONS.items():
        if ".".join((installed := version(package)).split(".")[:2]) not in tested:
            yield (
                f"devpod-spawner works with {package} {' or '.join(tested)}, and this hub has {installed}. "
                f"Run `pip install '{package}=={tested[-1]}.*'`, or upgrade devpod-spawner."
            )


def _missing_names() -> Iterator[str]:
    for owner, names in RELIED_ON.items():
        for name in names.split():
            if not _has(owner, name):
                yield (
                    f"devpod-spawner needs {name} in {owner.replace(':', '.')}, which has gone. Install an "
                    "unchanged release of that package from before it went, or upgrade devpod-spawner."
                )


def _has(owner: str, name: str) -> bool:
    try:
        found = inspect.unwrap(resolve_name(owner))
    except (ImportError, AttributeError):
        return False
    return name in found.__code__.co_names if inspect.isfunction(found) else hasattr(found, name)
