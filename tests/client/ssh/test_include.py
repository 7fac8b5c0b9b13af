import stat

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from devpod_spawner.client import DevPodError
from devpod_spawner.client.ssh.include import (
    add_include,
    is_effective,
    remove_include,
    with_include,
    without_include,
)
from tests.client.scripted import ctl

TARGET = "/state/ssh_config"
LINE = b'Include "/state/ssh_config"'
PIECES = [b"Host a", b"Match all", b"  User b", b"# note", b"Include other", b"\n", b"\r\n", b"\t", b"\xe9"]


@pytest.fixture
def config(home):
    (home / ".ssh").mkdir()
    return home / ".ssh/config"


@settings(derandomize=True, database=None, suppress_health_check=list(HealthCheck), deadline=None)
@given(st.sampled_from([b"", b"\xef\xbb\xbf"]), st.lists(st.sampled_from(PIECES)).map(b"".join))
def test_adding_is_idempotent_and_removing_restores_every_byte(bom, body):
    added = with_include(bom + body, LINE)
    assert added.startswith(bom)
    assert added.endswith(body)
    assert is_effective(added, LINE)
    assert with_include(added, LINE) == added
    assert without_include(added, LINE) == bom + body


def test_windows_line_endings_are_matched():
    added = with_include(b"Host a\r\n  User b", LINE)
    assert added.count(b"\n") == added.count(b"\r\n") == 3


def test_edits_made_in_between_are_kept():
    edited = b"AddKeysToAgent yes\n" + with_include(None, LINE) + b"Host new\n"
    assert without_include(edited.replace(b"\n", b"\r\n"), LINE) == b"AddKeysToAgent yes\r\nHost new\r\n"


def test_an_include_that_ended_up_inside_a_host_block_moves_back_to_the_top():
    assert with_include(b"Host a\n" + with_include(b"", LINE), LINE) == with_include(b"Host a\n", LINE)


def test_an_include_that_the_user_put_below_their_overrides_stays_there():
    config = b"Host devpod\n  ServerAliveInterval 5\nMatch all\n" + with_include(b"", LINE)
    assert with_include(config, LINE) == config


def test_a_new_config_folder_replaces_the_old_include():
    old = with_include(b"Host a\n", b'Include "/old/ssh_config"')
    assert with_include(old, LINE) == with_include(b"Host a\n", LINE)


def test_a_file_made_for_the_include_goes_with_it(signed_in, home):
    assert str(home / ".ssh/config") in ctl("ssh-config").stderr
    assert stat.S_IMODE((home / ".ssh").stat().st_mode) == 0o700
    assert stat.S_IMODE((home / ".ssh/config").stat().st_mode) == 0o600
    assert "Removed" in ctl("ssh-config", "--remove", env={"DEVPOD_URL": "", "DEVPOD_TOKEN": ""}).stdout
    assert list((home / ".ssh").iterdir()) == []
    assert "no Include" in ctl("ssh-config", "--remove").stdout


def test_a_link_stays_a_link_and_the_mode_is_kept(config, home):
    dotfile = home / "dotfile"
    dotfile.write_bytes(b"Host a")
    dotfile.chmod(0o644)
    config.symlink_to("../dotfile")
    assert add_include(TARGET)
    assert LINE in dotfile.read_bytes()
    assert remove_include(TARGET)
    assert config.is_symlink()
    assert (dotfile.read_bytes(), stat.S_IMODE(dotfile.stat().st_mode)) == (b"Host a", 0o644)


@pytest.mark.parametrize(
    ("content", "mode", "advice"),
    [(b"Host a\n", 0o444, LINE.decode()), ("Host a\n".encode("utf-16"), 0o600, "Save it as UTF-8")],
)
def test_a_file_that_should_not_be_changed_is_not(config, content, mode, advice):
    config.write_bytes(content)
    config.chmod(mode)
    with pytest.raises(DevPodError, match=advice):
        add_include(TARGET)
    assert config.read_bytes() == content
