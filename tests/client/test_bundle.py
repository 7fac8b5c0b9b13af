"""The zipapp, on a real Python 3.10 that sees no packages."""

import io
import json
import os
import zipfile

import pytest
import yaml

from devpod_spawner.client import bundle
from sandbox.host.conda import ensure_prefix
from sandbox.layout import own_cache
from tests.client.relays import Relay
from tests.client.scripted import TOKEN, ctl, gpu, in_turn, job, pod, refusal
from tests.client.terminal import on_terminal


@pytest.fixture(scope="module")
def python310():
    return str(ensure_prefix(own_cache(), "python310", ["python=3.10"]) / "bin/python3.10")


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("my downloads") / "devpodctl.pyz"
    path.write_bytes(bundle.build())
    return path


@pytest.fixture
def zipapp(python310, archive):
    return [python310, "-S", str(archive)]


def test_it_is_reproducible_and_holds_no_hub_code_and_nothing_compiled(archive):
    assert bundle.build() == archive.read_bytes()
    names = zipfile.ZipFile(io.BytesIO(archive.read_bytes())).namelist()
    ours = [name for name in names if name.startswith("devpod_spawner/") and "/client/" not in name]
    shared = ("agent/common/", "agent/sync/", "core/api/results/", "core/durations.py")
    assert [name for name in ours if not name.removeprefix("devpod_spawner/").startswith(shared)] == [
        f"devpod_spawner/{package}__init__.py" for package in ("", "agent/", "core/", "core/api/")
    ]
    assert all(name.endswith((".py", ".pem", ".json")) or name.startswith("licenses/") for name in names)
    licensed = {name.split("/")[1] for name in names if name.startswith("licenses/")}
    assert licensed == {"certifi", "click", "pathspec", "pyyaml", "rich"}


def test_it_holds_all_that_the_client_imports(python310, archive):
    script = (
        "import importlib, pkgutil, devpod_spawner.client as client\n"
        "for module in pkgutil.walk_packages(client.__path__, f'{client.__name__}.'):\n"
        "    module.name.endswith('__main__') or print(importlib.import_module(module.name).__name__)"
    )
    imported = ctl("-c", script, command=[python310, "-S"], env={"PYTHONPATH": str(archive)}).stdout
    assert "devpod_spawner.client.cli.app" in imported.split()


def test_tables_stages_yaml_and_times_work(zipapp, signed_in):
    signed_in.routes |= {
        "GET jobs": [job(submitted_at="2020-01-01T00:00:00.120000Z")],
        "POST jobs": {"manifests": [{"kind": "Job"}], "warnings": []},
        "POST pods": pod(state="starting", message="Pulling"),
        "GET pods/default": in_turn(pod(state="starting", message="Mounting"), pod()),
    }
    assert " ago" in ctl("jobs", command=zipapp).stdout
    assert yaml.safe_load(ctl("run", "--dry-run", "--", "true", command=zipapp).stdout) == {"kind": "Job"}
    code, shown = on_terminal([*zipapp, "up"])
    assert (code, "Pulling" in shown, "is running" in shown) == (0, True, True)


def test_job_files_and_snapshots_work(zipapp, signed_in, tmp_path, monkeypatch):
    signed_in.routes["POST jobs"] = {"manifests": [], "warnings": []}
    (tmp_path / "code").mkdir()
    monkeypatch.chdir(tmp_path / "code")
    (tmp_path / "code/.gitignore").write_text("*.log")
    (tmp_path / "code/job.yaml").write_text("command: [train, 010]")
    ctl("run", "-f", "job.yaml", "--dry-run", command=zipapp)
    assert signed_in.requests[0].body["command"] == ["train", "010"]
    assert "digest" in signed_in.requests[0].body["snapshot"]


def test_tls_works_with_no_system_authorities(zipapp, hub, private_ca):
    with Relay(hub.port, tls=private_ca.server_context("localhost")) as front:
        arguments = [f"localhost:{front.port}", "--token", TOKEN, "--ca-file", private_ca.file]
        assert "ada" in ctl("login", *arguments, command=zipapp, env={"SSL_CERT_FILE": os.devnull}).stdout


def test_its_ssh_config_runs_the_zipapp(zipapp, signed_in, tmp_path):
    signed_in.routes["POST pods/default/ticket"] = refusal(409, "pod_stopped")
    (tmp_path / "config").write_text(ctl("ssh-config", "--print", command=zipapp).stdout)
    assert "devpodctl.pyz" in (tmp_path / "config").read_text()
    assert "devpodctl up" in ctl("-F", tmp_path / "config", "devpod", command=["ssh"], code=255).stderr


def test_the_hosts_packages_do_not_confuse_it(zipapp, signed_in, tmp_path):
    for package in ("click", "rich", "yaml", "devpod_spawner", "websockets"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise RuntimeError('the host version')")
    signed_in.routes["GET gpus"] = [gpu()]
    assert "9/16" in ctl("gpus", command=zipapp, env={"PYTHONPATH": str(tmp_path)}).stdout


def test_bytecode_is_reused_and_a_damaged_cache_is_repaired(zipapp, home):
    def cache():
        return {path: path.stat().st_ino for path in home.glob(".config/devpodctl/bytecode/*/*")}

    version = ctl("--version", command=zipapp).stdout
    first = cache()
    assert any(path.name == "click.core" for path in first)
    ctl("--version", command=zipapp)
    assert cache() == first
    for path in first:
        path.write_bytes(path.read_bytes()[:-9])
    assert ctl("--version", command=zipapp).stdout == version


def test_it_runs_where_nothing_can_be_written(zipapp, signed_in):
    done = ctl("whoami", "--json", command=zipapp, env={"HOME": os.devnull})
    assert json.loads(done.stdout)["name"] == "ada"
