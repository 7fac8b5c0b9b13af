"""The package as users get it: built, installed outside the checkout, and run."""

import os
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import httpx
import pytest

import devpod_spawner
from devpod_spawner.client import bundle
from sandbox.accounts import sign_in
from sandbox.host.conda import ensure_prefix
from sandbox.host.environments import MAIN
from sandbox.layout import REPO, own_cache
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

        client = install_as_tool(f"{address}/hub/devpod/{bundle.WHEEL_NAME}", tmp_path)
        assert "h100" in run(client, "gpus", env=signed_in, cwd=tmp_path)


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


def install_as_tool(source, folder):
    folders = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    uv("tool", "install", source, cwd=folder, **folders)
    assert [program.name for program in (folder / "bin").iterdir()] == ["devpodctl"]
    return folder / "bin/devpodctl"


def test_it_installs_as_a_tool(sources, tmp_path):
    assert run(install_as_tool(sources["wheel"], tmp_path), "--version", cwd=tmp_path) == VERSION_LINE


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


@pytest.fixture(scope="module")
def client_wheel(tmp_path_factory):
    path = tmp_path_factory.mktemp("download") / bundle.WHEEL_NAME
    path.write_bytes(bundle.build_wheel())
    return path


def test_the_client_alone_takes_under_30_mb_on_python_310(client_wheel, tmp_path):
    python310 = ensure_prefix(own_cache(), "python310", ["python=3.10"]) / "bin/python3.10"
    venv = tmp_path / "venv"
    run(python310, "-m", "venv", "--without-pip", venv)
    run(MAIN.program("python"), "-m", "pip", f"--python={venv}", "install", client_wheel)

    megabytes = int(run("du", "--summarize", "--block-size=MB", venv).partition("MB")[0])
    packages = sorted(info.name.partition("-")[0] for info in venv.glob("lib/*/site-packages/*.dist-info"))
    print(f"{megabytes} MB in {len(packages)} packages: {packages}")
    assert megabytes < 30
    assert len(packages) <= 10
    assert run(venv / "bin/devpodctl", "--version", cwd=tmp_path) == VERSION_LINE
    script = "from devpod_spawner import Client; print(Client('https://hub.example.org', 'token').url)"
    assert run(venv / "bin/python", "-c", script, cwd=tmp_path) == "https://hub.example.org/\n"


@pytest.mark.parametrize("platform", ["macos", "windows"])
def test_the_client_alone_needs_no_compiler(client_wheel, platform, tmp_path):
    options = (f"--python-platform={platform}", "--python-version=3.10", "--only-binary=:all:")
    uv("pip", "install", *options, f"--target={tmp_path}", client_wheel, cwd=tmp_path)
    assert len(list(tmp_path.glob("*.dist-info"))) <= 10


@pytest.mark.parametrize("kind", ["wheel", "editable"])
def test_the_client_neither_hides_nor_harms_the_full_package(
    kind, client_wheel, sources, repository, tmp_path
):
    def pip(*arguments):
        uv("pip", *arguments, "--python=venv", cwd=tmp_path)

    def has_hub():
        script = "from importlib.util import find_spec; print(bool(find_spec('devpod_spawner.hub')))"
        return run(tmp_path / "venv/bin/python", "-c", script, cwd=tmp_path) == "True\n"

    uv("venv", "venv", cwd=tmp_path)
    pip("install", client_wheel)
    assert not has_hub()
    pip("install", "--no-deps", sources["wheel"] if kind == "wheel" else f"--editable={repository}")
    assert has_hub()
    pip("install", "--reinstall-package=devpodctl", client_wheel)
    assert has_hub()
    pip("uninstall", "devpodctl")
    assert has_hub()
    assert (
        run(tmp_path / "venv/bin/python", "-m", "devpod_spawner.client", "--version", cwd=tmp_path)
        == VERSION_LINE
    )
