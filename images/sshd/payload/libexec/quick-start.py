"""`python quick-start.py SCRIPT ARGUMENT...` runs Jupyter's server without the imports that it seldom or never uses.

Each entry of STAND_INS names one statement in one module, which alone gets a stand-in, and only in the versions
of TESTED_VERSIONS. Any other version is imported plainly. No variable is set, so nothing of this reaches a kernel
or a terminal. It runs on the Python of the image's Jupyter, which may be old.
"""

import builtins
import gc
import os
import runpy
import sys
from contextlib import suppress
from importlib.machinery import PathFinder, SourceFileLoader, SourcelessFileLoader
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace


class Late:
    """Stands for what `load` returns, and loads that at its first use."""

    def __init__(self, load):
        self.__load, self.__loaded = load, []

    def __real(self):
        if not self.__loaded:
            self.__loaded.append(self.__load())
        return self.__loaded[0]

    def __getattr__(self, name):
        return getattr(self.__real(), name)

    def __call__(self, *arguments, **options):
        return self.__real()(*arguments, **options)


def only_in_the_hub(_load):
    """A class that `isinstance` or `except` looks for, and that a user's server has no instance of."""
    return type("OnlyInTheHub", (Exception,), {})


def with_late_clients(load):
    """httpx with clients that are made at their first use, since that imports transports and reads certificates."""

    class AsyncClient(Late):
        def __init__(self, *arguments, **options):
            super().__init__(lambda: load().AsyncClient(*arguments, **options))

        def __aenter__(self):
            return self.__getattr__("__aenter__")()

        def __aexit__(self, *error):
            return self.__getattr__("__aexit__")(*error)

    module = Late(load)
    module.AsyncClient = AsyncClient
    return module


def ipythons_folder(load):
    """`get_ipython_dir`, which needs no IPython where the pod's init has named the folder."""
    return lambda: os.environ.get("IPYTHONDIR") or load()()


STAND_INS = {
    # These would bring in the whole hub, with SQLAlchemy and Alembic.
    "jupyterhub.log": {"from .handlers.pages import HealthCheckHandler": only_in_the_hub},
    "jupyterhub.metrics": {"from . import orm": Late},
    "jupyterhub.scopes": {"import sqlalchemy": Late, "from . import orm, roles": Late},
    "jupyterhub.utils": {"from sqlalchemy.exc import SQLAlchemyError": only_in_the_hub},
    # Each builds a parser as it is imported, for formats that Jupyter's start does not check.
    "jsonschema._format": {
        "from rfc3986_validator import validate_rfc3986": Late,
        "from rfc3987_syntax import is_valid_syntax": Late,
    },
    # For building extensions.
    "jupyter_builder.jlpm": {"from ._dedupe import keep_fewer_versions": Late},
    "jupyterlab.commands": {
        "from jupyter_builder.jupyterlab_semver import Range, gte, make_semver": Late,
        "from jupyter_builder.version_ranges import compare_ranges, ranges_overlap": Late,
    },
    "notebook_shim.traits": {"from IPython.paths import get_ipython_dir": ipythons_folder},
    "jupyter_server_proxy.handlers": {"import aiohttp": Late},
    "jupyterlab_server.listings_handler": {"import requests": Late},
    # For the list of extensions on PyPI.
    "jupyterlab.extensions.pypi": {"import httpx": with_late_clients, "import httpx2": with_late_clients},
}
# Add a minor version once its server has started, run a cell and proxied a port with the stand-ins above.
TESTED_VERSIONS = {
    "jsonschema": ["4.26"],
    "jupyter_builder": ["1.4"],
    "jupyter_server_proxy": ["4.6"],
    "jupyterhub": ["5.5", "6.1"],
    "jupyterlab": ["4.7"],
    "jupyterlab_server": ["2.29"],
    "notebook_shim": ["0.2"],
}
OBJECTS_OF_A_START = 500_000


def is_tested(module):
    package = module.partition(".")[0]
    try:
        return ".".join(str(version(package)).split(".")[:2]) in TESTED_VERSIONS[package]
    except PackageNotFoundError:
        return False


def importer(stand_ins):
    """An `__import__` that answers the statements in `stand_ins` with their stand-ins."""

    def import_or_stand_in(name, globals=None, locals=None, fromlist=(), level=0):
        def load():
            return builtins.__import__(name, globals, locals, fromlist, level)

        statement = f"from {'.' * level}{name} import {', '.join(fromlist)}" if fromlist else f"import {name}"
        stand_in = stand_ins.get(statement)
        # Where the package is missing, the module may be counting on the ImportError.
        if not stand_in or not (level or find_spec(name.partition(".")[0])):
            return load()
        if not fromlist:
            return stand_in(load)
        return SimpleNamespace(
            **{each: stand_in(lambda each=each: getattr(load(), each)) for each in fromlist}
        )

    return import_or_stand_in


class Finder:
    """Gives the modules in STAND_INS an `__import__` of their own."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = PathFinder.find_spec(name, path, target) if name in STAND_INS and is_tested(name) else None
        if not (spec and isinstance(spec.loader, (SourceFileLoader, SourcelessFileLoader))):
            return None
        module = ModuleType(name)
        module.__builtins__ = {**vars(builtins), "__import__": importer(STAND_INS[name])}
        spec.loader.create_module = lambda _: module
        return spec


def pass_for(script):
    """Look, to the script and to `pkill`, as if it had been started by itself."""
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    with suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write(os.path.basename(script))


def put_off_collection():
    """Have the first garbage collection come after the start, whose imports make much to scan and little to free."""
    usual = gc.get_threshold()

    def restore(*_):
        gc.callbacks.remove(restore)
        gc.set_threshold(*usual)

    gc.callbacks.append(restore)
    gc.set_threshold(OBJECTS_OF_A_START)


put_off_collection()
# Last but for the usual search, so that the image's own import hooks still come first.
sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder)
del sys.argv[0]
pass_for(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
