"""The ssh config of a multi-node dev pod, as OpenSSH itself reads it."""

import subprocess

import pytest

from devpod_spawner.agent.init.banner import banner
from devpod_spawner.agent.init.multi_node import ssh_config


@pytest.fixture
def settings_for(tmp_path):
    home = tmp_path / "my home"
    (home / ".ssh").mkdir(parents=True)
    (home / ".ssh/config").write_text(
        "Host *\n User ada\n Port 22\n StrictHostKeyChecking no\n ProxyJump gate\n"
    )
    (home / ".ssh/config").chmod(0o600)
    (tmp_path / "config").write_text(ssh_config(["rank-0.group", "rank-1.group"], str(home)))

    def read(host):
        lines = subprocess.check_output(
            ["ssh", "-TG", "-F", tmp_path / "config", host], text=True
        ).splitlines()
        return dict(line.split(" ", 1) for line in lines)

    return read


@pytest.mark.parametrize("name", ["rank-1", "rank-1.group", "rank-1.group.lab.svc.cluster.local"])
def test_the_users_own_config_cannot_break_the_way_to_a_peer(settings_for, name):
    found = settings_for(name)
    assert [found[key] for key in ("hostname", "port", "user", "stricthostkeychecking")] == [
        "rank-1.group",
        "2224",
        "dev",
        "true",
    ]
    assert "proxyjump" not in found


@pytest.mark.parametrize("name", ["github.com", "rank-2", "rank-1.example.org"])
def test_other_hosts_get_the_users_config_and_not_the_groups_key(settings_for, name):
    found = settings_for(name)
    assert (found["user"], found["port"], found["proxyjump"]) == ("ada", "22", "gate")
    assert "/peers/" not in str(found)


def test_the_banner_says_which_node_this_is():
    text = banner({"DEVPOD_PEERS": "rank-{rank}.group", "NNODES": "4", "NODE_RANK": "2"}, None, None)
    assert "4, and this is rank-2. To reach another: ssh rank-0" in text
