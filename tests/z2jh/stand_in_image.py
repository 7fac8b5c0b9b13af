"""Stands in for the JupyterHub chart's hub and proxy images, so that the tests need no registry."""

import os
from pathlib import Path

from sandbox.host import conda
from sandbox.host.environments import MAIN
from sandbox.layout import CACHE
from sandbox.process import locked, run

PROGRAMS = ("python=3.12", "pip", "configurable-http-proxy=5")
# The versions in k8s-hub 4.4.0 of what our code imports. The chart's own config needs pycurl.
PACKAGES = (
    "aiohttp==3.14.1",
    "alembic==1.18.4",
    "cryptography==48.0.1",
    "jupyterhub==5.5.0",
    "jupyterhub-fancy-profiles==0.7.0",  # not in k8s-hub: large deployments add it
    "jupyterhub-kubespawner==7.0.0",
    "kubernetes-asyncio==36.1.0",
    "oauthenticator==17.4.0",
    "pycurl==7.46.0",
    "pydantic==2.13.4",
    "sqlalchemy==2.0.50",
    "tornado==6.5.7",
    "traitlets==5.15.1",
)
# Every megabyte is copied several times on its way to the nodes.
UNUSED = (
    "include",
    "lib/libpython*",
    "lib/node_modules/npm",
    "lib/python3.12/site-packages/*/test",
    "lib/python3.12/site-packages/*/tests",
    "share/doc",
    "share/jupyterhub/**/*.map",
    "share/man",
    "share/terminfo",
)
DOCKERFILE = """\
FROM {base}
COPY conda /opt/conda
ENV PATH=/opt/conda/bin:$PATH
RUN useradd --create-home --uid 1000 jovyan && install -d -o jovyan /srv/jupyterhub
WORKDIR /srv/jupyterhub
USER 1000
"""


def build(builder):
    base = builder.base()

    def fill(context):
        prefix = context / "conda"
        with locked(CACHE / "conda.lock"):
            conda.install(CACHE, PROGRAMS, prefix, runs_at=Path("/opt/conda"))
        install = ("pip", "install", "--compile-bytecode", "--link-mode=copy", f"--python={prefix}")
        run(MAIN.program("uv"), *install, *PACKAGES, env={**MAIN.uv_settings(), **os.environ})
        script = prefix / "bin/jupyterhub"
        script.write_text(script.read_text().replace(str(prefix), "/opt/conda"))
        for unused in [path for pattern in UNUSED for path in prefix.glob(pattern)]:
            run("rm", "-rf", unused)
        return DOCKERFILE.format(base=base.id)

    return builder.once("k8s-hub", f"{base.id} {PROGRAMS} {PACKAGES} {UNUSED} {DOCKERFILE}", fill)
