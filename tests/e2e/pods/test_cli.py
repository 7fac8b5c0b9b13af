"""devpodctl and the client with one real pod."""

import json
import os
import re
import socket
import sys
from contextlib import suppress
from datetime import datetime, timedelta

import httpx
import pytest
import yaml

from devpod_spawner import Client
from tests.client.background import Background
from tests.client.scripted import new_key
from tests.client.terminal import on_terminal
from tests.support import wait_until
from tests.support.free_ports import free_port


@pytest.fixture(scope="module")
def ada(new_user):
    user = new_user()
    user.started = user.ctl("up", "--gpu", "H100:2", "--for", "1h30m")
    yield user
    user.clean_up()


def as_json(user, *arguments):
    return json.loads(user.ctl("--json", *arguments).stdout)


def test_up_shows_stages_and_ends_with_how_to_connect(ada):
    assert ada.started.stderr.strip()
    assert "2 × h100" in ada.started.stdout
    assert "devpodctl ssh" in ada.started.stdout
    assert as_json(ada, "up", "--gpu", "h100:2")["started_at"] == ada.pod()["started_at"]
    assert "devpodctl down" in ada.ctl("up", "--gpu", "h100:4", check=False).stderr


@pytest.mark.parametrize(
    ("command", "route", "cell"),
    [
        (["ls"], "pods", "h100:2"),
        (["gpus"], "gpus", "/16"),
        (["images"], "images", "pytorch"),
        (["disk", "ls"], "disks", "/outputs"),
        (["keys"], "keys", "github"),
    ],
)
def test_lists_are_tables_or_what_the_api_gives(ada, command, route, cell):
    assert cell in ada.ctl(*command).stdout
    assert [list(each) for each in as_json(ada, *command)] == [
        list(each) for each in ada.api.get(route).json()
    ]


def test_extend(ada):
    before = datetime.fromisoformat(ada.pod()["expires_at"])
    after = datetime.fromisoformat(as_json(ada, "extend", "--by", "0.25h")["expires_at"])
    assert after - before == timedelta(minutes=15)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["up", "other", "--gpu", "h10"], "h100"),
        (["up", "other", "--for", "soon"], "90m"),
        (["down", "defualt"], "default"),
        (["logs", "nothing"], "nothing"),
    ],
)
def test_a_mistake_gets_advice(ada, arguments, advice):
    done = ada.ctl(*arguments, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert advice in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "kind"), [(["up", "other"], "Pod"), (["run", "--no-snapshot", "--", "true"], "Job")]
)
def test_a_dry_run_prints_yaml_and_changes_nothing(ada, arguments, kind):
    before = ada.api.get("jobs").json()
    text = ada.ctl(arguments[0], "--dry-run", *arguments[1:]).stdout
    assert kind in [manifest["kind"] for manifest in yaml.safe_load_all(text)]
    assert [pod["name"] for pod in ada.api.get("pods").json()] == ["default"]
    assert ada.api.get("jobs").json() == before


def test_ssh_passes_words_stdin_and_the_exit_code(ada):
    assert ada.ctl("ssh", "--", "printf", "%s|", "a b", "$HOME", "").stdout == "a b|$HOME||"
    done = ada.ctl("ssh", "default", "--", "tr a-z A-Z; echo $HOME >&2; exit 7", input="hi", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (7, "HI", "/workspace\n")
    assert as_json(ada, "ssh", "--", "echo", "x") == {"exit_code": 0, "stdout": "x\n", "stderr": ""}
    assert list(ada.home.iterdir()) == []


@pytest.mark.parametrize("in_agent_only", [False, True])
def test_the_right_key_is_offered_first_from_a_crowded_agent(ada, tmp_path, monkeypatch, in_agent_only):
    socket_path = ada.home.parent / f"agent-{in_agent_only}"
    monkeypatch.setitem(ada.env, "SSH_AUTH_SOCK", str(socket_path))
    with Background("ssh-agent", "-D", "-a", socket_path, env=ada.env):
        wait_until(socket_path.exists)
        keys = [tmp_path / f"key{number}" for number in range(40)]
        for key in keys:
            new_key(key)
        ada.run("ssh-add", *keys, *[ada.key] * in_agent_only)
        if in_agent_only:
            monkeypatch.setitem(ada.env, "DEVPOD_CONFIG_DIR", str(tmp_path / "empty"))
        log = ada.ctl("ssh", "-o", "LogLevel=DEBUG1", "--", "true").stderr
    assert log.count("Offering public key") == 1
    assert len(ada.api.get("keys").json()) == 1


def test_an_added_key_works_at_once_and_a_removed_one_stops(ada, tmp_path):
    new_key(tmp_path / "key")
    config = tmp_path / "config"
    config.write_text(re.sub("IdentityFile .*", f"IdentityFile {tmp_path}/key", ada.ssh_config.read_text()))
    added = as_json(ada, "keys", "add", tmp_path / "key.pub", "--title", "[b]old laptop")
    assert "[b]old laptop" in ada.ctl("keys", "ls").stdout
    ada.run("ssh", "-F", config, "devpod", "true")
    ada.ctl("keys", "rm", added["fingerprint"])
    assert "Permission denied" in ada.run("ssh", "-F", config, "devpod", "true", check=False).stderr


def test_cp_both_ways_with_progress(ada, tmp_path):
    source = tmp_path / "my data: $(é)"
    (source / "inner").mkdir(parents=True)
    (source / "inner/weights").write_bytes(weights := os.urandom(8 << 20))
    (source / "run.sh").touch(0o755)
    code, shown = on_terminal(["devpodctl", "cp", source, ":/data/"], env=ada.env)
    assert (code, "100%" in shown) == (0, True), shown
    ada.ctl("cp", f"default:/data/{source.name}", tmp_path / "back")
    assert (tmp_path / "back/inner/weights").read_bytes() == weights
    assert os.access(tmp_path / "back/run.sh", os.X_OK)
    missing = ada.ctl("cp", ":missing", tmp_path, check=False)
    assert (missing.returncode, "No such file" in missing.stderr) == (1, True)


def test_the_daily_loop_from_a_git_checkout(ada, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".gitignore").write_text("*.pt\n")
    (tmp_path / "laptop.pt").touch()
    (tmp_path / "old.sh").write_text("echo $DEVPOD_GPUS > model.pt")
    ada.run("sh", "-c", "git init -q && git add .")
    ada.ctl("exec", "--to", "loop", "--", "sh", "old.sh")

    (tmp_path / "old.sh").rename("new.sh")
    line = "ls; cat model.pt; ssh-add -l | grep -c ED25519; exit 3"
    with_agent = ("ssh-agent", "sh", "-c", 'ssh-add -q "$0" && exec "$@"', ada.key)
    ran = ada.run(*with_agent, "devpodctl", "exec", "-A", "--to", "loop", "--", line, check=False)
    assert (ran.returncode, ran.stdout.split()) == (3, ["model.pt", "new.sh", "2", "1"]), ran.stderr

    ada.ctl("cp", tmp_path, ":")
    ada.ctl("cp", tmp_path, ":")  # over git's read-only objects
    assert ada.ssh(f"git -C {tmp_path.name} ls-files").stdout.split() == [".gitignore", "old.sh"]


def test_the_downloaded_zipapp_needs_no_packages(sandbox, ada, tmp_path):
    download = httpx.get(f"{sandbox.url}/hub/devpod/devpodctl.pyz", trust_env=False, timeout=60)
    (tmp_path / "devpodctl.pyz").write_bytes(download.raise_for_status().content)
    zipapp = (sys.executable, "-S", tmp_path / "devpodctl.pyz")
    data = os.urandom(4 << 20)
    assert ada.run(*zipapp, "ssh", "--", "cat", input=data).stdout == data


def test_in_a_pod_it_is_signed_in_and_runs_the_current_folder_in_place_or_frozen(ada):
    script = """
        mkdir -p 'my project' && cd 'my project'
        echo 'import os, sys; print(os.getcwd(), os.environ["LR"], sys.argv[1:]); sys.exit(3)' > train.py
        echo 'echo before > $DEVPOD_OUTPUT_DIR/seen' > frozen.sh
        devpodctl run --snapshot --detach -- sh frozen.sh > ../frozen-id
        echo 'echo after > $DEVPOD_OUTPUT_DIR/seen' > frozen.sh
        devpodctl run --gpu h100 --env LR=3e-4 -- python train.py 'a b'
    """
    done = ada.ssh(script, check=False)
    assert (done.returncode, done.stdout) == (3, "/workspace/my project 3e-4 ['a b']\n"), done.stderr
    assert "code 3" in done.stderr
    notebook = """
from devpod_spawner import Client
client = Client()
frozen = client.wait(open("frozen-id").read().strip())
print(client.jobs()[0].exit_code, (client.fetch(frozen) / "seen").read_text())
"""
    assert ada.ssh("python -", input=notebook).stdout.split() == ["3", "before"]


def test_ctrl_c_leaves_a_job_to_follow_cancel_and_wait_for(ada):
    command = ("sh", "-c", "pwd; exec sleep 600")
    with Background("devpodctl", "run", "--workdir", "/data", "--", *command, env=ada.env) as run:
        run.wait_for("\n/data\n")
        assert run.interrupt() == 130
        job_id = re.search(r"devpodctl cancel (\S+)", run.output)[1]
    wait_until(
        lambda: as_json(ada, "jobs")[0]["state"] == "running", what="the state to catch up with the log"
    )
    assert ada.ctl("logs", job_id, "--no-follow").stdout == "/data\n"
    with Background("devpodctl", "logs", job_id, env=ada.env) as logs:
        logs.wait_for("/data\n")
        assert as_json(ada, "cancel", job_id)["state"] == "cancelled"
        assert logs.process.wait(60) == 0
    assert ada.ctl("wait", job_id, check=False).returncode == 143


def test_the_python_client_with_a_token_of_its_own(sandbox, ada, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DEVPOD_CONFIG_DIR", ada.env["DEVPOD_CONFIG_DIR"])
    client = Client(sandbox.url, ada.token)
    assert client.pod().gpus == 2
    assert client.ssh("mkdir -p code && cat > code/hello.sh", input="echo hello from $PWD").returncode == 0
    job = client.wait(client.run(["sh", "hello.sh"], name="<b>", workdir="code"))
    assert (job.state, client.logs(job)) == ("succeeded", "hello from /workspace/code\n")
    assert "&lt;b&gt;" in client.jobs()._repr_html_()


def ssh_banner(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=10) as connection:
        return connection.recv(4)


@pytest.mark.slow
def test_forward_outlives_a_stop_and_a_connection_starts_the_pod_once_opted_in(user):
    user.up("h100:2")
    ssh_port, jupyter_port = free_port(), free_port()
    with Background(
        "devpodctl", "forward", f"{ssh_port}:2222", f"{jupyter_port}:8888", env=user.env
    ) as forward:
        forward.wait_for("Forwarding until")
        assert ssh_banner(ssh_port) == b"SSH-"
        api = f"http://127.0.0.1:{jupyter_port}/user/{user.name}/api"
        assert "version" in httpx.get(api, trust_env=False).json()
        assert "Pick another" in user.ctl("forward", str(ssh_port), check=False).stderr

        assert as_json(user, "down")["state"] == "stopped"
        forward.wait_for("is stopped")
        for refused in (user.ssh("true", check=False), user.ctl("ssh", "--", "true", check=False)):
            assert "Start it with: devpodctl up" in refused.stderr
        assert user.pod()["state"] == "stopped"

        user.ctl("config", "--auto-start")
        assert user.ssh("printenv DEVPOD_GPUS").stdout == "2\n"
        forward.wait_for("Connected again")
        assert ssh_banner(ssh_port) == b"SSH-"

        assert forward.interrupt() == 130
        assert ssh_banner(ssh_port) is None
