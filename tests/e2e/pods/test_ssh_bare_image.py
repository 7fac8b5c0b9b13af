"""SSH as root, on an image with nothing but Python, while the server is still starting."""

import subprocess
from contextlib import contextmanager

import pytest

from sandbox.images import Image
from sandbox.layout import REPO
from tests.agent.bare_pod import bare_pod
from tests.agent.remote import new_key, port_forward
from tests.support import wait_until


@pytest.fixture(scope="module")
def laptop(sandbox, tmp_path_factory):
    with laptop_of(sandbox, tmp_path_factory.mktemp("bare")) as run:
        yield run


@contextmanager
def laptop_of(sandbox, folder, **pod_options):
    """Runs a shell command in a folder whose `config` reaches the pod."""

    def run(command):
        return subprocess.run(command, shell=True, cwd=folder, input="", capture_output=True, text=True)

    with (
        bare_pod(sandbox, new_key(folder / "key"), **pod_options) as pod,
        port_forward(sandbox, "bare", pod.namespace) as port,
    ):
        (folder / "known_hosts").write_text(f"pod {pod.host_key}")
        (folder / "config").write_text(
            f"HostName 127.0.0.1\nPort {port}\nUser dev\nIdentityFile {folder}/key\nIdentitiesOnly yes\n"
            f"HostKeyAlias pod\nUserKnownHostsFile {folder}/known_hosts\nBatchMode yes\n"
        )
        wait_until(lambda: run("ssh -F config pod true").returncode == 0, what="the launcher")
        yield run


def test_root_gets_a_terminal_and_nothing_is_preloaded(laptop):
    result = laptop("ssh -F config -tt pod 'whoami; id -u; test -t 0 && echo terminal; printenv LD_PRELOAD'")
    assert result.stdout.split() == ["root", "0", "terminal"], result.stderr


def test_an_image_with_no_ssh_tools_copies_files_and_connects_out_with_the_workspaces_key(laptop):
    result = laptop(
        "ssh -F config pod mkdir .ssh && scp -O -p -F config key pod:.ssh/id_ed25519 && "
        "ssh -F config pod scp -P2222 -oStrictHostKeyChecking=no /etc/hostname dev@127.0.0.1:name && "
        "rsync -e 'ssh -F config' pod:name name && cat name"
    )
    assert result.stdout == "bare\n", result.stderr


@pytest.mark.slow
@pytest.mark.timeout(1200)  # the first run builds two images
@pytest.mark.parametrize("uid", [1000, 0])
def test_an_sshd_of_several_programs_serves_an_older_image(sandbox, tmp_path, uid):
    """Debian 13 has OpenSSH 10, with sshd-session and sshd-auth. The pod's image is Debian 12."""
    built = sandbox.builder.build("sshd", REPO / "images/sshd/Dockerfile", sandbox.builder.base("trixie"))
    sandbox.load_images(image := Image("sshd-trixie", built.id))
    with laptop_of(sandbox, tmp_path, sshd_image=image.reference, uid=uid) as run:
        login = run("ssh -F config -v -tt pod 'id -u; test -t 0 && echo terminal; cat /proc/[0-9]*/cmdline'")
        assert login.stdout.split()[:2] == [str(uid), "terminal"], login.stderr
        assert "remote software version OpenSSH_10." in login.stderr
        assert "sshd-session: dev" in login.stdout
        copy = run(
            "scp -F config key.pub pod:copy && rsync -e 'ssh -F config' pod:copy back && cmp key.pub back"
        )
        assert copy.returncode == 0, copy.stderr
        new_key(tmp_path / "other")
        refused = run("sed -i 's,/key$,/other,' config && ssh -F config pod true")
        assert "Permission denied (publickey)" in refused.stderr
