"""Keeping Jupyter where the hub expects it, whatever a config from a laptop or another cluster says."""

import os
from urllib.parse import urlsplit


def link(server):
    """JupyterHub sets most of these too, but each later extension copies any `c.NotebookApp` setting over them."""
    operators = {name for section in server.cli_config.values() for name in section}
    names = [name for name in _needed() if name not in operators]

    def restore(change):
        needed = _needed()[change["name"]]
        if change["new"] or needed:  # Jupyter itself turns empty `ssl_options` into None
            setattr(server, change["name"], needed)

    for name in names:
        setattr(server, name, _needed()[name])
    server.observe(restore, names)


def _needed():
    url = urlsplit(os.environ.get("JUPYTERHUB_SERVICE_URL", ""))
    return {
        "ip": url.hostname or "",
        "port": url.port or 8888,
        "port_retries": 0,
        "sock": "",
        "base_url": os.environ.get("JUPYTERHUB_SERVICE_PREFIX") or "/",
        "keyfile": os.environ.get("JUPYTERHUB_SSL_KEYFILE", ""),
        "certfile": os.environ.get("JUPYTERHUB_SSL_CERTFILE", ""),
        "client_ca": os.environ.get("JUPYTERHUB_SSL_CLIENT_CA", ""),
        "ssl_options": {},
        "allow_remote_access": True,
        # Root is the operator's choice, not a slip.
        "allow_root": True,
        # It would stop the pod under a training run that it cannot see.
        "shutdown_no_activity_timeout": 0,
    }
