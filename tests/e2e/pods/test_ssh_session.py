"""An SSH session is the pod. One pod serves every test here, and its ~/.bashrc is noisy throughout."""

import contextlib
import json
import random
import re
import shlex
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import urljoin

import httpx
import paramiko
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.agent.remote import (
    Jupyter,
    Terminal,
    background,
    echoes,
    new_key,
    open_ssh,
    port_forward,
    python,
    run,
    without_proxy,
)
from tests.agent.sidecar import impatient_proxy
from tests.support import wait_until
from tests.support.free_ports import free_ports

DESCRIBE = """
import json, os, resource, sys
limits = [resource.getrlimit(getattr(resource, name)) for name in dir(resource) if name.startswith("RLIMIT_")]
facts = {
    "python": sys.executable,
    "ids": [os.getuid(), os.getgid(), os.getgroups(), os.umask(0)],
    "limits": [limits, open("/proc/self/cgroup").read(), open("/proc/self/oom_score_adj").read()],
    "files": os.readlink("/proc/self/ns/mnt"),
}
json.dump(facts | dict(os.environ), open(sys.argv[1], "w"))
"""
ABOUT_THE_TERMINAL = re.compile(r"SSH_|JUPYTER_SERVER_|PYDEVD_|PYXTERM_|TERM|TMUX|(_|COLUMNS|LINES|SHLVL)$")
SHOUTER = """
import socket, sys
where = sys.argv[1]
address, family = (where, socket.AF_UNIX) if "/" in where else (("127.0.0.1", 0), socket.AF_INET)
server = socket.create_server(address, family=family)
print(where if "/" in where else server.getsockname()[1], flush=True)
while True:
    with server.accept()[0] as peer:
        peer.sendall(peer.recv(100).upper())
"""


@pytest.fixture(scope="module")
def owner(new_user):
    owner = new_user()
    yield owner
    owner.clean_up()


@pytest.fixture(scope="module")
def pod(owner):
    pod = owner.up(gpu="h100:2", duration="2h")
    owner.ssh("cat >.bashrc", input="echo Hello from bashrc\nexport FROM_BASHRC=yes\n")
    return pod


@pytest.fixture(scope="module", autouse=True)
def silent_session(owner, pod):
    """Opened first, so that it is silent for as long as the other tests take."""
    proxy = f"{shlex.join([sys.executable, impatient_proxy.__file__])} {settings_of(owner)['proxycommand']}"
    with open_ssh(owner, "cat", "-oServerAliveInterval=0", f"-oProxyCommand={proxy}") as session:
        assert echoes(session)
        yield session, time.monotonic()


@pytest.fixture(scope="module")
def jupyter(sandbox, owner, pod):
    return Jupyter(sandbox, owner, pod)


@pytest.fixture(scope="module")
def stranger(new_user):
    stranger = new_user()
    yield stranger
    stranger.clean_up()


@pytest.fixture
def plain_port(sandbox, pod):
    with port_forward(sandbox, pod["kubernetes_name"], sandbox.namespace) as port:
        yield without_proxy("127.0.0.1", port)


@pytest.fixture(scope="module")
def expiring_ticket(owner, pod):
    return owner.api.post("pods/default/ticket").json()


def settings_of(user):
    lines = run(user, "ssh", "-F", user.ssh_config, "-G", "devpod").splitlines()
    return dict(line.split(" ", 1) for line in lines)


def handshake(sandbox, url, ticket):
    headers = {"X-Devpod-Ticket": ticket} if ticket else {}
    try:
        with connect(urljoin(sandbox.url, url).replace("http", "ws", 1), additional_headers=headers) as peer:
            assert peer.recv(timeout=30).startswith(b"SSH-2.0-OpenSSH")
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


def shout(address, greeting=b"", skip=0):
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as client:
        client.settimeout(30)
        wait_until(lambda: client.connect_ex(address) == 0, what=f"a listener on {address}")
        with client.makefile("rb") as answers:
            client.sendall(greeting)
            answers.read(skip)
            client.sendall(b"hello")
            return answers.read()


def shout_through_socks(socks_port, port):
    no_login, connect_to = b"\5\1\0", b"\5\1\0\1" + socket.inet_aton("127.0.0.1") + port.to_bytes(2, "big")
    return shout(("127.0.0.1", socks_port), no_login + connect_to, skip=12)


def test_only_a_ticket_for_this_pod_passes_the_handshake(sandbox, stranger, expiring_ticket):
    url = expiring_ticket["url"]
    assert handshake(sandbox, url, expiring_ticket["ticket"]) == 101
    assert handshake(sandbox, url, None) == 401
    stranger.up()
    assert handshake(sandbox, url, stranger.api.post("pods/default/ticket").json()["ticket"]) == 403
    stranger.api.delete("pods/default")


def test_every_way_in_sees_the_same_pod(owner, jupyter):
    owner.ssh("cat >/tmp/describe.py", input=DESCRIBE)
    describe = "python3 /tmp/describe.py /tmp/way-{}".format
    owner.ssh(describe("command"))
    with open_ssh(owner, None, "-T") as piped:
        assert piped.communicate(describe("piped"), timeout=60)[0] == ""
    with Terminal(owner) as terminal:
        terminal.type(f"{describe('login')}; tmux -L same new\r")
        terminal.expect(r"\[0\] ")
        terminal.type(f"{describe('tmux')}; exit\r")
        terminal.expect(r"\[exited\]")
    jupyter.in_terminal(describe("jupyter"))

    def seen(way):
        facts = json.loads(owner.ssh(f"cat /tmp/way-{way}").stdout)
        return {key: value for key, value in facts.items() if not ABOUT_THE_TERMINAL.match(key)}

    facts = seen("command")
    for way in ("piped", "login", "tmux", "jupyter"):
        assert seen(way) == facts, way
    assert facts["python"] == "/opt/conda/bin/python3"
    assert "/usr/local/cuda/bin" in facts["PATH"].split(":")
    assert len(facts["SIMULATED_GPUS"].split(",")) == 2
    assert (facts["HF_HOME"], facts["FROM_BASHRC"]) == ("/cache/huggingface", "yes")


def test_the_token_is_in_no_command_line(owner):
    token = owner.ssh("printenv JUPYTERHUB_API_TOKEN").stdout.strip()
    assert token not in owner.ssh("ps -eww -o args").stdout


def test_the_banner_is_for_interactive_terminals_alone(owner, jupyter):
    with Terminal(owner) as terminal:
        shown = terminal.expect("Hello from bashrc")
    for text in (shown, jupyter.in_terminal("true")):
        assert re.search(r"GPUs +2 x .*H100", text)
        assert re.search(r"Time left +(2h|1h\d\dm),", text)
        assert re.search(r"/outputs +([\d.]+ \w+ used|use not counted yet)", text)
    assert owner.ssh("echo only this").stdout == "only this\n"
    assert "Dev pod" not in owner.ssh("true", "-tt", input="").stdout


def test_a_terminal_resizes_takes_ctrl_c_and_gives_its_exit_code(owner):
    with Terminal(owner) as terminal:
        terminal.type("stty size\r")
        terminal.expect("24 200")
        terminal.type("""sh -c 'trap "stty size" WINCH; echo ready$?; while :; do sleep 0.1; done'\r""")
        terminal.expect("ready0")
        terminal.resize(50, 132)
        terminal.expect("50 132")
        terminal.type("\x03")
        terminal.expect(r"\$ ")
        terminal.type("exit\r")
        terminal.expect("closed")
        assert terminal.ssh.wait(30) == 130


def test_streams_and_exit_codes_pass_untouched(owner):
    data = random.Random(0).randbytes(5_000_000)
    with open_ssh(owner, "cat; echo oops >&2; exit 42", stderr=subprocess.PIPE, text=False, bufsize=0) as ssh:
        assert ssh.communicate(data, timeout=120) == (data, b"Hello from bashrc\noops\n")
    assert ssh.returncode == 42


@pytest.mark.parametrize("copy", ["scp", "scp -O", "rsync", "sftp"])
def test_files_copy_both_ways(owner, tmp_path, copy):
    data = random.Random(0).randbytes(500_000)
    (tmp_path / "sent").write_bytes(data)
    config, remote = ["-F", str(owner.ssh_config)], copy.replace(" ", "")
    if copy == "sftp":
        run(owner, "sftp", *config, "-b-", "devpod", input="put sent sftp\nget sftp back\n", cwd=tmp_path)
    else:
        command = (
            ["rsync", "-e", shlex.join(["ssh", *config])] if copy == "rsync" else [*copy.split(), *config]
        )
        run(owner, *command, "sent", f"devpod:{remote}", cwd=tmp_path)
        run(owner, *command, f"devpod:/workspace/{remote}", "back", cwd=tmp_path)
    assert (tmp_path / "back").read_bytes() == data


def test_our_programs_come_only_where_the_image_has_none(owner):
    assert owner.ssh("command -v rsync scp").stdout.split() == ["/opt/devpod/bin/rsync", "/usr/bin/scp"]


def test_git_pushes_and_clones(owner, tmp_path):
    ssh = shlex.join(["ssh", "-F", str(owner.ssh_config)])
    git = ["git", "-c", f"core.sshCommand={ssh}", "-c", "user.name=A", "-c", "user.email=a@example.org"]
    owner.ssh("git init -q --bare -b main repo.git")
    run(owner, *git, "init", "-q", "-b", "main", cwd=tmp_path)
    run(owner, *git, "commit", "--allow-empty", "-m", "From the laptop", cwd=tmp_path)
    run(owner, *git, "push", "devpod:repo.git", "main", cwd=tmp_path)
    run(owner, *git, "clone", "devpod:repo.git", "clone", cwd=tmp_path)
    assert run(owner, *git, "log", "--format=%s", cwd=tmp_path / "clone") == "From the laptop\n"


def test_ports_and_unix_sockets_forward_both_ways(owner, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    local, socks = free_ports(2)
    with (
        open_ssh(owner, f"{python(SHOUTER)} port") as on_port,
        open_ssh(owner, f"{python(SHOUTER)} /tmp/shouter.sock") as on_socket,
    ):
        port, path = int(on_port.stdout.readline()), on_socket.stdout.readline().strip()
        forwards = [f"-L{local}:127.0.0.1:{port}", f"-D{socks}", f"-L{folder}/in:{path}"]
        # Out to the laptop, and back in through the forwards above.
        forwards += [f"-R7001:127.0.0.1:{local}", f"-R/tmp/out.sock:{folder}/in"]
        with open_ssh(owner, "cat", "-oExitOnForwardFailure=yes", *forwards) as tunnel:
            assert echoes(tunnel)
            assert shout(("127.0.0.1", local)) == b"HELLO"
            assert shout(f"{folder}/in") == b"HELLO"
            assert shout_through_socks(socks, port) == b"HELLO"
            from_the_pod = (
                "from socket import *\n"
                "for family, address in (AF_INET, ('127.0.0.1', 7001)), (AF_UNIX, '/tmp/out.sock'):\n"
                "    client = socket(family); client.connect(address); client.send(b'out')\n"
                "    print(client.recv(9).decode())"
            )
            assert owner.ssh(python(from_the_pod)).stdout == "OUT\nOUT\n"


def test_the_agent_is_forwarded_and_its_other_keys_do_not_use_up_the_attempts(owner, tmp_path):
    others = [new_key(tmp_path / f"other{number}") for number in range(10)]
    # Named on the command line, they are offered before the right one.
    ssh = ["ssh", "-F", owner.ssh_config, "-A", *(f"-i{key}" for key in others), "devpod", "ssh-add -l"]
    script = f'ssh-add -q {shlex.join(map(str, others))} && exec "$@"'
    assert run(owner, "ssh-agent", "sh", "-c", script, "-", *ssh).count("ED25519") == 10


def test_tmux_and_nohup_outlive_a_dropped_connection_and_leave_no_zombies(owner):
    with Terminal(owner) as terminal:
        terminal.type("nohup sleep 7001 & tmux new -d sleep 7002; echo shell$$.\r")
        shell = re.search(r"shell(\d+)\.", terminal.expect(r"shell\d+\."))[1]
    wait_until(lambda: owner.ssh(f"test -e /proc/{shell}", check=False).returncode == 1)
    assert owner.ssh("pgrep -cf '^sleep 700[12]'").stdout == "2\n"
    owner.ssh("pkill -f '^sleep 700[12]'; for _ in {1..20}; do (true &); done")
    wait_until(lambda: "Z" not in owner.ssh("ps -eo state=").stdout)


@pytest.mark.slow
def test_fifty_connections_opened_at_once_are_all_usable(owner):
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(open_ssh(owner, "cat", stderr=subprocess.DEVNULL)) for _ in range(50)]
        assert all(map(echoes, sessions))
        assert all(map(echoes, sessions))


def test_an_editor_uploads_its_server_reaches_it_through_socks_and_finds_it_again(owner, tmp_path):
    with (tmp_path / "server.py").open("wb") as file:
        file.write(SHOUTER.encode())
    (tmp_path / "ballast").write_bytes(random.Random(0).randbytes(100_000_000))
    run(owner, "tar", "-cf", "server.tar", "server.py", "ballast", cwd=tmp_path)
    run(owner, "scp", "-F", owner.ssh_config, "server.tar", "devpod:", cwd=tmp_path)
    checksum = run(owner, "sha256sum", "ballast", cwd=tmp_path)
    install = f"""
        mkdir -p ~/.editor && cd ~/.editor
        if [ ! -s port ]; then
            tar -xf ~/server.tar && sha256sum --quiet -c <<<'{checksum.strip()}' || exit 1
            rm ~/server.tar ballast
            nohup python3 server.py port >port 2>log </dev/null &
            until [ -s port ]; do sleep 0.1; done
        fi
        cat port
    """
    ports = []
    for ending in ("dropped", "exited"):
        [socks] = free_ports(1)
        with open_ssh(owner, "bash", "-T", f"-D{socks}") as editor:
            editor.stdin.write(install + "\n")
            ports.append(int(editor.stdout.readline()))
            assert shout_through_socks(socks, ports[-1]) == b"HELLO"
            if ending == "exited":
                assert editor.communicate("exit 9\n", timeout=30)[0] == ""
                assert editor.returncode == 9
    assert ports[0] == ports[1]


def test_paramiko_runs_commands_copies_forwards_and_signals(owner):
    settings = settings_of(owner)
    ours, theirs = socket.socketpair()
    proxy = ["sh", "-c", "exec " + settings["proxycommand"].replace("%h", "devpod")]
    with (
        theirs,
        background(*proxy, stdin=theirs, stdout=theirs, env=owner.env),
        paramiko.SSHClient() as client,
    ):
        client.load_host_keys(settings["userknownhostsfile"])
        client.connect(
            settings["hostkeyalias"],
            username=settings["user"],
            sock=ours,
            key_filename=str(owner.key),
            allow_agent=False,
            look_for_keys=False,
        )
        with client.open_sftp() as sftp, sftp.open("shouter.py", "w") as file:
            file.write(SHOUTER)
        _, output, _ = client.exec_command("trap 'exit 5' USR1; python3 shouter.py port & wait", timeout=30)
        transport = client.get_transport()
        with transport.open_channel("direct-tcpip", ("127.0.0.1", int(output.readline())), ("", 0)) as tunnel:
            tunnel.sendall(b"hello")
            assert tunnel.recv(9) == b"HELLO"

        # paramiko has no call for a signal request, which OpenSSH's client cannot send either.
        request = paramiko.Message()
        request.add_byte(paramiko.common.cMSG_CHANNEL_REQUEST).add_int(output.channel.remote_chanid)
        transport._send_user_message(request.add_string("signal").add_boolean(False).add_string("USR1"))
        assert output.channel.recv_exit_status() == 5


def test_devpodctl_and_the_client_are_signed_in_and_shadow_nothing(owner, jupyter):
    assert [pod["name"] for pod in json.loads(owner.ssh("devpodctl ls --json").stdout)] == ["default"]
    cell = (
        "from devpod_spawner import Client\n"
        "import certifi, yaml\n"
        "print(Client().pods()[0].gpus, certifi.__file__, yaml.__file__)\n"
        "print(get_ipython().history_manager.hist_file)"
    )
    gpus, *libraries, history = jupyter.in_notebook(cell).split()
    assert gpus == "2"
    assert all(library.startswith("/opt/conda/") for library in libraries)
    assert history.startswith("/opt/devpod/run/")
    notebook = {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    jupyter.request(
        "PUT", "api/contents/a.ipynb", json={"type": "notebook", "content": notebook}
    ).raise_for_status()
    assert owner.ssh("find . -name '*.sqlite' -o -name '*.db' -o -name notebook_secret").stdout == ""


@pytest.mark.slow
def test_a_gibibyte_fits_in_shared_memory_over_ssh_in_jupyter_and_in_a_job(owner, jupyter):
    fill = "stat -fc %T /dev/shm && fallocate -l 1G /dev/shm/batches && rm /dev/shm/batches"
    assert owner.ssh(fill).stdout == "tmpfs\n"
    assert "tmpfs" in jupyter.in_terminal(fill)
    job = owner.ctl("run", "--gpu", "h100", "--", "bash", "-lc", f"{fill} && command -v python3")
    assert job.stdout.endswith("tmpfs\n/opt/conda/bin/python3\n")


def test_tensorboard_shows_the_outputs_disk_to_its_owner_alone(sandbox, owner, stranger, pod, sign_in):
    write_a_run = (
        "from tensorboard.summary import Writer\n"
        "writer = Writer('/outputs/first-run'); writer.add_scalar('loss', 0.5, step=1); writer.close()"
    )
    owner.ssh(python(write_a_run))
    url = urljoin(sandbox.url, pod["tensorboard_url"])
    page = sign_in(owner.name)
    page.goto(url, timeout=120_000)
    page.get_by_text("first-run").first.wait_for(timeout=120_000)
    page.close()
    assert sign_in(stranger.name).goto(url + "data/runs").status == 403
    headers = {"Authorization": f"token {stranger.token}"}
    for answer in (httpx.get(url + "data/runs"), httpx.get(url + "data/runs", headers=headers)):
        assert answer.status_code in (302, 403)
    owner.ssh("pkill -f '[t]ensorboard --logdir'")


def test_keys_start_and_stop_working_on_both_ports(owner, stranger, plain_port, tmp_path):
    key = new_key(tmp_path / "key")
    public = key.with_suffix(".pub").read_text()

    def opens(key, *options):
        config = tmp_path / "config"
        config.write_text(re.sub(r"IdentityFile .*", f"IdentityFile {key}", owner.ssh_config.read_text()))
        result = owner.run("ssh", "-F", config, *options, "devpod", "true", check=False)
        assert result.returncode == 0 or "Permission denied (publickey)" in result.stderr
        return result.returncode == 0

    assert opens(owner.key, *plain_port)
    owner.ssh("mkdir -p .ssh; cat >.ssh/authorized_keys", input=public)
    for wrong in (key, stranger.key):
        assert not opens(wrong)
        assert not opens(wrong, *plain_port)

    added = owner.api.post("keys", json={"key": public}).json()
    assert opens(key)
    wait_until(lambda: opens(key, *plain_port), what="the new key on the plain port")

    owner.api.delete(f"keys/{added['id']}").raise_for_status()
    assert not opens(key)
    wait_until(lambda: not opens(key, *plain_port), what="the key's removal from the plain port")


@pytest.mark.slow
def test_a_ticket_expires(sandbox, expiring_ticket):
    expiry = datetime.fromisoformat(expiring_ticket["expires_at"]) + timedelta(seconds=1)
    wait_until(lambda: datetime.now(UTC) > expiry, timeout=70, what="the end of the ticket's minute")
    assert handshake(sandbox, expiring_ticket["url"], expiring_ticket["ticket"]) == 401


@pytest.mark.slow
def test_the_pods_keepalives_hold_a_silent_session_open_behind_an_impatient_proxy(silent_session):
    session, since = silent_session
    wait_until(lambda: time.monotonic() - since > impatient_proxy.IDLE_SECONDS + 15, timeout=70)
    assert echoes(session)
