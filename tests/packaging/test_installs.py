"""The package as users get it: built, installed outside the checkout, and run."""

import os
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import httpx
import pytest

import devpod_spawner
from sandbox.accounts import sign_in
from sandbox.environments import MAIN
from sandbox.layout import REPO
from sandbox.ports import Ports, url
from sandbox.process import run
from tests.support import wait_until

pytestmark = pytest.mark.slow
VERSION_LINE = f"devpodctl {devpod_spawner.__version__}\n"


def uv(*arguments, cwd, **variables):
    env = {**MAIN.uv_settings(), **os.environ, "UV_PYTHON": sys.executable, **variables}
    return run(MAIN.program("uv"), *arguments, env=env, cwd=cwd)


def files_in(package):
    files = (file for file in package.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    return {file.relative_to(package) for file in files}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy of the checkout, in which no leftover of an earlier build can help."""
    folder = tmp_path_factory.mktemp("repository")
    leftovers = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "dist")
    shutil.copytree(REPO, folder, ignore=leftovers, dirs_exist_ok=True)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    run("git", *author, "commit", "--message=Snapshot", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def sources(repository, tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    uv("build", "--sdist", "--wheel", f"--out-dir={dist}", cwd=repository)
    [wheel], [sdist] = dist.glob("*.whl"), dist.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{repository.as_uri()}"}


@pytest.fixture(scope="module")
def namespace(sandbox):
    with sandbox.new_namespace() as created:
        yield created


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    uv("venv", folder, cwd=folder.parent)
    return folder


def install(source, venv):
    # Whatever this source does not ask for is removed.
    afresh = ("--exact", "--reinstall-package=devpod-spawner")
    uv("pip", "install", f"--python={venv}", *afresh, source, cwd=venv)
    [package] = venv.glob("lib/*/site-packages/devpod_spawner")
    return package


def test_every_kind_installs_whole_with_the_same_needs_and_entry_points(venv, sources, repository):
    installs = set()
    for kind, source in sources.items():
        site = install(source, venv).parent
        assert files_in(site / "devpod_spawner") == files_in(repository / "devpod_spawner"), kind
        assert not any((site / name).exists() for name in ("bench", "sandbox", "tests")), kind
        [entry_points] = site.glob("devpod_spawner-*/entry_points.txt")
        installs.add((frozenset(site.glob("*.dist-info")), entry_points.read_text()))
    assert len(installs) == 1


def test_what_is_installed_runs_a_hub(venv, sources, repository, sandbox, namespace, tmp_path):
    package = install(sources["wheel"], venv)
    with _hub(venv, repository, sandbox, namespace, tmp_path) as address:
        with closing(sign_in(address, "ada")) as browser:
            assert "devpod/static/dashboard/dashboard.js" in browser.get("devpod/").text
            assert "2 × H100" in browser.get("spawn").text
            assert (
                browser.get("devpod/static/lib/devpod.css").text
                == (package / "hub/static/lib/devpod.css").read_text()
            )
            assert browser.get("api/devpod/v1/jobs").json() == []  # from a table that a migration made
            token = browser.post("api/users/ada/tokens").json()["token"]
        signed_in = {"DEVPOD_URL": address, "DEVPOD_TOKEN": token, "DEVPOD_CONFIG_DIR": str(tmp_path)}
        assert "h100" in run(venv / "bin/devpodctl", "gpus", env=signed_in, cwd=tmp_path)


@contextmanager
def _hub(venv, repository, sandbox, namespace, folder):
    ports = Ports.unused()
    (folder / "proxy.py").write_text(
        f"c.ConfigurableHTTPProxy.api_url = {url(ports.kubernetes)!r}\n"
        "c.DevPod.update(users_trust_one_another=True, accept_unenforced_network_policies=True)"
    )
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "KUBECONFIG": str(namespace.kubeconfig),
        "DEVPOD_CONFIG_FILES": str(folder / "proxy.py"),
        "DEVPOD_GITHUB_ORG": sandbox.github.organization,
        "DEVPOD_HUB_API_URL": url(ports.github),
        "DEVPOD_HUB_BIND_URL": url(ports.hub),
        "DEVPOD_HUB_DATA": str(folder),
        "DEVPOD_NAMESPACE": namespace.name,
        "DEVPOD_SSHD_IMAGE": sandbox.images.sshd,
        "DEVPOD_USER_IMAGE": sandbox.images.user,
        "GITHUB_CLIENT_ID": sandbox.github.client_id,
        "GITHUB_CLIENT_SECRET": sandbox.github.client_secret,
        "GITHUB_URL": sandbox.github.url,
    }
    config = shutil.copy(repository / "jupyterhub_config.py", folder)
    with subprocess.Popen([venv / "bin/jupyterhub", f"--config={config}"], env=env, cwd=folder) as hub:

        def answers():
            assert hub.poll() is None, "The hub exited."
            with suppress(httpx.TransportError):
                return httpx.get(f"{url(ports.hub)}/hub/health", trust_env=False).is_success

        try:
            wait_until(answers, 120, "the hub")
            yield url(ports.hub)
        finally:
            hub.terminate()


def test_it_installs_as_a_tool(sources, tmp_path):
    folders = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    uv("tool", "install", sources["wheel"], cwd=tmp_path, **folders)
    assert [program.name for program in (tmp_path / "bin").iterdir()] == ["devpodctl"]
    assert run(tmp_path / "bin/devpodctl", "--version", cwd=tmp_path) == VERSION_LINE


def test_on_windows_it_is_the_client_alone_and_needs_no_compiler(sources, tmp_path):
    target = tmp_path / "site"
    options = ("--python-platform=windows", "--only-binary=:all:", f"--target={target}")
    uv("pip", "install", *options, sources["wheel"], cwd=tmp_path)
    assert not any((target / name).exists() for name in ("jupyterhub", "kubespawner", "sqlalchemy"))
    # Those packages alone are enough for every command. Their compiled parts do not load here.
    script = (
        "import importlib, pkgutil, devpod_spawner.client.cli as cli\n"
        "for module in pkgutil.iter_modules(cli.__path__, f'{cli.__name__}.'):\n"
        "    importlib.import_module(module.name)"
    )
    alone = {"env": {"PYTHONPATH": str(target)}, "cwd": tmp_path}
    run(sys.executable, "-S", "-c", script, **alone)
    assert run(sys.executable, "-S", "-m", "devpod_spawner.client", "--version", **alone) == VERSION_LINE
