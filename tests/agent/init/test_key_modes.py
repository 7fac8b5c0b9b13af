import os

from devpod_spawner.agent.init.key_modes import restore_key_modes

PRIVATE = "-----BEGIN OPENSSH PRIVATE KEY-----\n"


def test_keys_and_config_get_their_modes_back_and_nothing_else_is_visited(tmp_path):
    files = {
        ".ssh/id_ed25519": (PRIVATE, 0o600),
        ".ssh/work/any name": ("-----BEGIN RSA PRIVATE KEY-----\n", 0o600),
        ".ssh/id_ed25519.pub": ("ssh-ed25519 AAAA", 0o644),
        ".ssh/config": ('Host lab\n  IdentityFile "~/keys/my lab.pem"\nidentityfile=~/gone\n', 0o644),
        "keys/my lab.pem": (PRIVATE, 0o600),
        "project/test_key": (PRIVATE, 0o664),
    }
    for name, (text, _) in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o664)
    os.mkfifo(tmp_path / ".ssh" / "pipe")
    (tmp_path / ".ssh" / "dangling").symlink_to("nowhere")

    restore_key_modes(tmp_path)

    assert {name: (tmp_path / name).stat().st_mode & 0o777 for name in files} == {
        name: mode for name, (_, mode) in files.items()
    }


def test_a_home_without_ssh_files_is_left_empty(tmp_path):
    restore_key_modes(tmp_path)
    assert not list(tmp_path.iterdir())
