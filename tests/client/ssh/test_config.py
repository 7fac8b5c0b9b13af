"""Our ssh config, as real OpenSSH reads and runs it."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from devpod_spawner.client import Client, DevPodError
from devpod_spawner.client.ssh.config import Access, render
from devpod_spawner.client.ssh.include import include_line
from tests.client.scripted import HOST_KEY, TOKEN, ctl, new_key

ACCESS = Access("dev", HOST_KEY, "alias")
ODD_NAMES = ["plain", "Jo Doe", "O'Neil", "100%d", "a#b", "Zoë", "a&b;(c)", "a$"]
POSIX_ONLY_NAMES = ['say "hi"', "back\\slash\\", "$HOME`id`", "*[a]"]


def settings(config, host="devpod"):
    lines = subprocess.run(
        ["ssh", "-G", "-F", config, host], capture_output=True, text=True, check=True
    ).stdout
    return dict(line.split(" ", 1) for line in reversed(lines.splitlines()))


def recorder(path, record):
    path.parent.mkdir(parents=True)
    path.write_text(
        f"#!{sys.executable}\nimport json, sys\njson.dump(sys.argv[1:], open({str(record)!r}, 'w'))\n"
    )
    path.chmod(0o755)


def connect(folder, text, host="devpod-train", shell="sh"):
    (folder / "config").write_text(text)
    environment = os.environ | {"SHELL": shutil.which(shell)}
    subprocess.run(["ssh", "-F", "config", host], cwd=folder, env=environment, capture_output=True)


def windows_words(line):
    """CommandLineToArgvW, for lines with no backslash and no doubled quote."""
    assert "\\" not in line
    assert '""' not in line
    return [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|[^\s"])+', line)]


@pytest.mark.parametrize("name", ODD_NAMES + POSIX_ONLY_NAMES)
def test_the_proxy_command_runs_from_any_folder(tmp_path, name):
    program, record = tmp_path / name / "devpodctl", tmp_path / "record"
    recorder(program, record)
    connect(tmp_path, render(ACCESS, [str(program), "proxy", name], "/k", ["/i"], windows=False))
    assert json.loads(record.read_text()) == ["proxy", name, "devpod-train"]


@pytest.mark.parametrize("name", ODD_NAMES)
def test_the_windows_proxy_command_suits_both_windows_openssh_and_git_bash(tmp_path, name):
    state = rf"C:\Users\{name}\AppData\Roaming\devpodctl"
    command = [rf"C:\Users\{name}\bin\devpodctl.exe", "proxy", "--config-dir", state]
    expected = [word.replace("\\", "/") for word in command]
    text = render(ACCESS, command, rf"{state}\known_hosts", [rf"{state}\id"], windows=True)
    assert "\\" not in text

    # Git Bash's ssh is OpenSSH with bash, and here C:/Users is a relative path.
    recorder(tmp_path / expected[0], tmp_path / "record")
    connect(tmp_path, text, shell="bash")
    assert json.loads((tmp_path / "record").read_text()) == [*expected[1:], "devpod-train"]

    line = re.search("ProxyCommand (.*)", text)[1].replace("%%", "%")
    assert windows_words(line) == [*expected, "'%h'"]
    assert settings(tmp_path / "config")["userknownhostsfile"] == f"{expected[-1]}/known_hosts"


@pytest.mark.parametrize(("path", "windows"), [("/a\nb", False), ("/${x}", False), (r"C:\$jo", True)])
def test_a_path_that_ssh_cannot_take_is_refused(path, windows):
    with pytest.raises(DevPodError, match="DEVPOD_CONFIG_DIR"):
        render(ACCESS, [path], path, [], windows=windows)


@pytest.mark.parametrize(
    ("target", "line"),
    [
        (r"C:\Users\Jo Doe\AppData\devpodctl\ssh_config", 'Include "../AppData/devpodctl/ssh_config"'),
        (r"D:\state\ssh_config", 'Include "D:/state/ssh_config"'),
    ],
)
def test_the_windows_include(target, line):
    assert include_line(target, r"C:\Users\Jo Doe\.ssh", windows=True) == line


@pytest.mark.parametrize("name", ["Jo Doe", "100%d", 'say "hi"', "back\\slash", "*[a]"])
def test_every_path_leads_to_its_file(signed_in, home, tmp_path, name):
    ctl("ssh-config", env={"DEVPOD_CONFIG_DIR": str(tmp_path / name)})
    read = settings(home / ".ssh/config", "devpod-new")
    with open(read["userknownhostsfile"]) as known_hosts:
        assert known_hosts.read() == f"devpod-alias {HOST_KEY}\n"
    assert os.path.isfile(read["identityfile"].replace("%%", "%"))


def test_checking_is_strict_and_keepalives_are_well_inside_a_minute(signed_in, home):
    (home / ".ssh").mkdir()
    (home / ".ssh/config").write_text(
        "User me\nHost *\n  StrictHostKeyChecking no\n  ServerAliveInterval 300\n"
    )
    ctl("ssh-config")
    ours, theirs = settings(home / ".ssh/config"), settings(home / ".ssh/config", "devpod-1.example.org")
    assert (ours["user"], ours["stricthostkeychecking"], ours["hostkeyalias"]) == (
        "dev",
        "true",
        "devpod-alias",
    )
    assert int(ours["serveraliveinterval"]) <= 20
    assert (theirs["user"], theirs["serveraliveinterval"], "proxycommand" in theirs) == ("me", "300", False)


def test_print_holds_no_token_and_leaves_the_home_alone(signed_in, home, tmp_path):
    text = ctl("ssh-config", "--print", env={"DEVPOD_CONFIG_DIR": str(tmp_path / "state")}).stdout
    assert "ProxyCommand" in text
    assert TOKEN not in text
    assert list(home.iterdir()) == []


@pytest.mark.parametrize("field", ["user", "host_key", "host_key_alias"])
@pytest.mark.parametrize("extra", ["\nLocalCommand id", " x y", "\n"])
def test_the_hub_cannot_add_lines_or_words(signed_in, field, extra):
    signed_in.routes["GET ssh"][field] += extra
    with pytest.raises(DevPodError, match="not fit"):
        Client().ssh_config()


def identities(text):
    return re.findall(r'IdentityFile "(.*)"', text)


@pytest.mark.parametrize(
    ("options", "keep_public_file"),
    [
        (["-t", "ed25519"], False),
        (["-t", "ecdsa", "-N", "a passphrase", "-a", "1"], False),
        (["-t", "rsa", "-b", "2048", "-m", "PEM"], True),
    ],
)
def test_only_a_registered_key_is_offered(signed_in, home, options, keep_public_file):
    new_key(home / ".ssh/id_ed25519")
    signed_in.keys.append(new_key(home / ".ssh/github", *options))
    if not keep_public_file:
        (home / ".ssh/github.pub").unlink()
    assert identities(Client().ssh_config()) == [str(home / ".ssh/github")]
    assert signed_in.seen("POST keys") == []


def test_a_key_is_made_once_when_the_registered_ones_are_elsewhere(signed_in, home, tmp_path):
    signed_in.keys.append(new_key(tmp_path / "other-laptop/id"))
    (home / ".ssh").mkdir()
    shutil.copy(tmp_path / "other-laptop/id.pub", home / ".ssh")
    first = ctl("ssh-config", "--print")
    assert identities(first.stdout)[0] in first.stderr
    assert ctl("ssh-config", "--print").stdout == first.stdout
    assert len(signed_in.keys) == 2


def test_a_removed_key_is_not_registered_again(signed_in):
    Client().ssh_config()
    removed = signed_in.keys.pop()
    Client().ssh_config()
    assert len(signed_in.keys) == 1
    assert signed_in.keys != [removed]
