"""What the case's hubs set on top of jupyterhub_config.py."""

from typing import Any

from bench.scale import vitals
from bench.scale.population import user_name

c: Any = globals()["c"]

c.DevPod.users_trust_one_another = True
c.DevPod.accept_unenforced_network_policies = True
c.JupyterHub.authenticator_class = "dummy"
c.Authenticator.allow_all = True
c.Authenticator.admin_users = {"admin"}
c.Authenticator.allowed_users = {user_name(0)}
c.JupyterHub.extra_handlers = [("/vitals", vitals.Report)]
# Each of these checks the routes too. The default is 300.
c.JupyterHub.last_activity_interval = 20
c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}
c.JupyterHub.init_spawners_timeout = -1

vitals.install()
