"""Starts the bundled ipykernel on the image's own Python.

    python ipykernel_launcher.py -f CONNECTION_FILE

Our packages are on neither sys.path nor PYTHONPATH, so pip and child processes see only the image. In the
kernel, they are looked for after everything else. Where the image's copy of one is too old or too new for
the kernel, the kernel starts on ours, and the notebook still imports the image's.
"""

import sys

if not getattr(sys.flags, "safe_path", False):
    del sys.path[0]  # this folder

import builtins
import json
import os
import re
import threading
from contextlib import contextmanager
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import resolve_name

FOLDERS_FILE = "/opt/devpod/run/kernel-folders.json"
# A notebook talks to its kernel through these, so there can be only one of each.
SHARED = {"comm", "ipykernel", "ipython", "jupyter-client", "jupyter-core", "matplotlib-inline", "traitlets"}
INLINE_PLOTS = "module://matplotlib_inline.backend_inline"


class Finder:
    """Finds `modules` in our folders, and the metadata of `packages`."""

    def __init__(self, folders, modules, packages=()):
        self.folders, self.modules, self.packages = folders, modules, packages

    def find_spec(self, name, path=None, target=None):
        return PathFinder.find_spec(name, self.folders) if name in self.modules else None

    def find_distributions(self, context=None):
        ours = metadata.DistributionFinder.Context(name=context and context.name, path=self.folders)
        found = metadata.MetadataPathFinder.find_distributions(ours) if self.packages else ()
        return (each for each in found if re.sub(r"[-_.]+", "-", each.name).lower() in self.packages)


class PrivateCopies:
    """Our copies of `modules`, for our own code alone. Everything else imports the image's."""

    def __init__(self, folders, modules):
        self._finder, self._loaded = Finder(folders, modules), {}
        self._lock, self._real_import = threading.RLock(), builtins.__import__

    def _take(self):
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._finder.modules]
        return {name: sys.modules.pop(name) for name in names}

    @contextmanager
    def in_place(self):
        with self._lock:
            if self._finder in sys.meta_path:
                yield
                return
            theirs = self._take()
            sys.modules.update(self._loaded)
            sys.meta_path.insert(0, self._finder)
            try:
                yield
            finally:
                sys.meta_path.remove(self._finder)
                self._loaded = self._take()
                sys.modules.update(theirs)

    def late_import(self, name, globals=None, locals=None, fromlist=(), level=0):
        """Stand in for `__import__`, for the imports that our packages make inside their functions."""
        caller = getattr(sys._getframe().f_back, "f_globals", {})
        if str(caller.get("__file__")).startswith(tuple(self._finder.folders)):
            whole = resolve_name("." * level + name, caller["__package__"])
            if (top := whole.partition(".")[0]) in self._finder.modules:
                module = self._loaded.get(whole)
                if module and all(each in vars(module) for each in fromlist or ()):
                    return module if fromlist else self._loaded[top]
                with self.in_place():
                    return self._real_import(name, globals, locals, fromlist, level)
        return self._real_import(name, globals, locals, fromlist, level)


class InlinePlots:
    """Sets MPLBACKEND only while matplotlib is imported, since `!python plot.py` cannot import that backend."""

    def find_spec(self, name, path=None, target=None):
        spec = PathFinder.find_spec(name) if name == "matplotlib" else None
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_with_the_backend(module):
                chosen = os.environ.get("MPLBACKEND")
                os.environ["MPLBACKEND"] = chosen or INLINE_PLOTS
                try:
                    run(module)
                finally:
                    if not chosen:
                        del os.environ["MPLBACKEND"]

            spec.loader.exec_module = run_with_the_backend
        return spec


def numbers(version):
    return (*map(int, re.findall(r"\d+", version)), 0, 0)[:3]


def version_in_the_image(package):
    try:
        return numbers(metadata.version(package) or "0")
    except metadata.PackageNotFoundError:
        return None


def choose(index):
    """The packages that the image lacks, and those of which its copy will not do."""
    lacking, unfit, needs = set(), set(), [("ipykernel", None, None)]
    for name, lowest, beyond in needs:
        if name in lacking | unfit:
            continue
        if (version := version_in_the_image(name)) is None:
            lacking.add(name)
        elif (lowest and version < numbers(lowest)) or (beyond and version >= numbers(beyond)):
            unfit.add(name)
        else:
            continue
        needs += index[name]["needs"]
    return lacking, unfit


def main():
    with open(FOLDERS_FILE) as file:
        folders = json.load(file)
    with open(f"{folders[0]}/packages.json") as file:
        index = json.load(file)
    lacking, unfit = choose(index)

    def modules_of(packages):
        return {module for name in packages for module in index[name]["modules"]}

    sys.meta_path.insert(0, Finder(folders, modules_of(unfit & SHARED), unfit & SHARED))
    sys.meta_path.append(Finder(folders, modules_of(lacking), lacking))
    private = PrivateCopies(folders, modules_of(unfit - SHARED))
    with private.in_place():
        if sys.argv[1:] == ["--check"]:
            import tornado.netutil  # noqa: F401
            import zmq  # noqa: F401

            return
        from ipykernel.kernelapp import IPKernelApp

        app = IPKernelApp.instance()
        app.initialize()
    if unfit - SHARED:
        builtins.__import__ = private.late_import
    if "matplotlib-inline" in lacking and os.environ.get("MPLBACKEND") == INLINE_PLOTS:
        del os.environ["MPLBACKEND"]
        sys.meta_path.insert(0, InlinePlots())
    app.start()


main()
