"""Which Jupyter and which kernel an image gets. tests/lab/images/test_any_image.py runs them."""

import json
import os
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

import pytest

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.report import CannotStart
from devpod_spawner.agent.jupyter import bundled, image_python
from devpod_spawner.agent.jupyter import choice as jupyter_choice
from devpod_spawner.agent.jupyter.choice import choose_server

COMMAND = ["jupyterhub-singleuser", "--debug"]
WHOLE = {"jupyterhub": "5.2.1", "jupyterlab": "4.2.0", "ipykernel": "6.29.0"}
ARCHIVES = ("server", "hub-5", "hub-6", "kernel-3.10", "kernel-3.99", "zmq-abi3", "zmq-cp314t")


class Image:
    def __init__(self, folder):
        self.prefix = folder / "image"
        venv.create(self.prefix, symlinks=True)
        self.python = self.prefix / "bin" / "python"
        self.environment = {"PATH": str(self.python.parent), "DEVPOD_HUB_VERSION": "5.5.0"}

    def install(self, packages, shebang=None):
        (site,) = self.prefix.glob("lib/*/site-packages")
        for name, version in packages.items():
            (site / f"{name}-{version}.dist-info").mkdir()
            (site / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        if "jupyterhub" in packages or shebang:
            script = self.python.with_name(COMMAND[0])
            script.write_text(f"#!{shebang or self.python}\n")
            script.chmod(0o755)

    def choose(self, **variables):
        return choose_server(COMMAND, self.environment | variables)


def unpacked():
    return {marker.stem for marker in paths.UNPACKED.glob("*.whole")}


@pytest.fixture
def image(monkeypatch):
    """Beside a sidecar whose archives hold next to nothing."""
    with tempfile.TemporaryDirectory(prefix="pod") as name:
        folder = Path(name)
        for place in ("ARCHIVES", "UNPACKED", "BUNDLED_SOCKET", "KERNEL_FOLDERS", "JUPYTER_DATA"):
            monkeypatch.setattr(paths, place, folder / place.lower())
        paths.ARCHIVES.mkdir()
        for archive_name in ARCHIVES:
            with zipfile.ZipFile(paths.ARCHIVES / f"{archive_name}.zip", "w") as archive:
                archive.writestr("lib/ld.so", archive_name)
        bundled.offer_bundled_jupyter()
        made = Image(folder)
        (folder / "launcher.py").touch()
        monkeypatch.setattr(jupyter_choice, "KERNEL_SCRIPT", folder / "launcher.py")
        monkeypatch.setattr(jupyter_choice, "SYSTEM_PREFIXES", ())
        monkeypatch.setattr(sys, "executable", str(made.python))
        yield made


def test_an_image_with_its_own_starts_no_process_and_needs_no_sidecar(image, monkeypatch):
    image.install(WHOLE)
    paths.BUNDLED_SOCKET.unlink()
    monkeypatch.delattr(subprocess, "Popen")
    assert image.choose() == (COMMAND, image.environment)
    assert not unpacked()


@pytest.mark.parametrize(
    ("packages", "hub", "expected"),
    [
        ({}, "5.5.0", {"server", "hub-5", "kernel-3.10", "zmq-abi3"}),
        ({"ipykernel": "6.0"}, "5.5.0", {"server", "hub-5"}),
        ({"jupyterhub": "5.0", "ipykernel": "6.0"}, "5.5.0", {"server", "hub-5"}),
        (WHOLE, "6.0.1", {"server", "hub-6"}),
        (WHOLE, "7.0.0", set()),
        (WHOLE, "", set()),
        ({"ipykernel": "6.0"}, "7.0.0", {"server", "hub-6"}),
        ({"jupyterhub": "5.0", "jupyterlab": "4.0"}, "5.5.0", {"kernel-3.10", "zmq-abi3"}),
    ],
)
def test_only_what_is_lacking_is_supplied(image, packages, hub, expected):
    image.install(packages)
    server = image.choose(DEVPOD_HUB_VERSION=hub)
    assert unpacked() == expected
    assert (server.command == COMMAND) == ("server" not in expected)
    assert server.command[-1] == "--debug"


def test_a_wrapper_of_the_images_own_is_trusted(image):
    image.install({}, shebang="/bin/sh")
    assert image.choose().command == COMMAND


def test_the_images_preloads_pass_the_supplied_server_by(image):
    server = image.choose(LD_PRELOAD="libm.so.6")
    assert "LD_PRELOAD" not in server.environment
    assert json.loads(server.environment["DEVPOD_SUPPLIED"])["held_back"] == {"LD_PRELOAD": "libm.so.6"}
    assert os.access(server.command[0], os.X_OK)


def test_the_images_choice_of_a_front_end_is_not_put_to_the_supplied_server(image):
    image.install({"jupyterhub": "1.5.0", "notebook": "6.4.0", "ipykernel": "6.0"})
    server = image.choose(JUPYTERHUB_SINGLEUSER_APP="notebook.notebookapp.NotebookApp")
    assert "notebookapp" not in json.dumps(server)


def test_musl_needs_a_kernel_of_its_own(image, monkeypatch):
    monkeypatch.setattr(image_python, "glibc", lambda: None)
    with pytest.raises(CannotStart, match=r"has musl.*pip install ipykernel"):
        image.choose()
    image.install({"ipykernel": "6.0"})
    assert image.choose().command != COMMAND


def test_a_free_threaded_python_gets_no_wheels_of_the_stable_abi(image, monkeypatch):
    monkeypatch.setattr(image_python, "abi", lambda: "cp399t")
    with pytest.raises(CannotStart, match=r"not built for its Python \(cp399t\)"):
        image.choose()


def test_a_kernel_that_does_not_load_fails_the_start_with_its_error(image):
    jupyter_choice.KERNEL_SCRIPT.write_text("raise ImportError('GLIBC_2.26 not found')")
    with pytest.raises(CannotStart, match=r"does not load on it \(glibc .*GLIBC_2.26 not found"):
        image.choose()


def test_a_silent_sidecar_is_named(image, monkeypatch):
    paths.BUNDLED_SOCKET.unlink()
    monkeypatch.setattr(bundled, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(CannotStart, match="the sidecar does not answer"):
        image.choose()
