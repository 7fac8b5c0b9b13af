"""JupyterHub and KubeSpawner as z2jh sets them up, with the resources that the sandbox gives our own pods."""

import os
from typing import Any

c: Any = globals()["c"]
env = os.environ

c.JupyterHub.bind_url = env["STOCK_URL"]
c.JupyterHub.hub_bind_url = env["STOCK_API_URL"]
c.ConfigurableHTTPProxy.should_start = False
c.ConfigurableHTTPProxy.api_url = env["STOCK_PROXY_API_URL"]
c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}

c.JupyterHub.authenticator_class = "null"
c.Authenticator.allowed_users = {env["STOCK_USER"]}
c.JupyterHub.api_tokens = {env["STOCK_TOKEN"]: env["STOCK_USER"]}

c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"
spawner = c.KubeSpawner
spawner.namespace = env["STOCK_NAMESPACE"]
spawner.image = env["STOCK_IMAGE"]
spawner.cmd = ["jupyterhub-singleuser"]
spawner.start_timeout = spawner.http_timeout = 300
spawner.cpu_guarantee = 0.01
spawner.mem_guarantee = "128M"
spawner.mem_limit = "4G"

spawner.uid = 1000
spawner.fs_gid = 100
# For Pod Security `restricted`.
spawner.container_security_context = {
    "runAsNonRoot": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}

spawner.storage_pvc_ensure = True
spawner.storage_capacity = "10Gi"
spawner.storage_access_modes = ["ReadWriteMany"]
spawner.working_dir = "/home/jovyan"
# sshd takes no keys from a home that anyone may write to, and the sandbox's volumes are such.
keys = "/etc/authorized_keys"
spawner.environment = {"JUPYTER_SSHD_PROXY_AUTHORIZED_KEYS_PATH": keys}
spawner.volumes = [
    {"name": "home", "persistentVolumeClaim": {"claimName": "{pvc_name}"}},
    {"name": "keys", "configMap": {"name": "keys"}},
]
spawner.volume_mounts = [
    {"name": "home", "mountPath": "/home/jovyan"},
    {"name": "keys", "mountPath": keys, "subPath": "keys"},
]
