import subprocess

import pytest

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.users.ssh_keys import parse_public_key

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAcUcZmWOCDvAML6Xd0k34NEjcj3z54dVMFKTJKeAl6L"


def keygen(*arguments):
    return subprocess.run(("ssh-keygen", *arguments), capture_output=True, text=True, check=True).stdout


def refusal(text):
    with pytest.raises(Refusal) as refused:
        parse_public_key(text)
    return f"{refused.value.reason}: {refused.value.message}"


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa -b 256", "ecdsa -b 521", "rsa -b 2048"])
def test_openssh_agrees_on_the_fingerprint_and_its_private_key_is_refused(tmp_path, kind):
    keygen("-t", *kind.split(), "-N", "", "-C", "ada at home", "-f", tmp_path / "key")
    key = parse_public_key((tmp_path / "key.pub").read_text())
    assert (key.fingerprint, key.comment) == (keygen("-lf", tmp_path / "key.pub").split()[1], "ada at home")
    assert refusal((tmp_path / "key").read_text()).startswith("private_key")
    assert "Convert it with ssh-keygen -i" in refusal(keygen("-ef", tmp_path / "key.pub"))


def test_a_short_rsa_key_is_refused(tmp_path):
    keygen("-t", "rsa", "-b", "1024", "-N", "", "-f", tmp_path / "key")
    assert "2048 bits" in refusal((tmp_path / "key.pub").read_text())


@pytest.mark.parametrize("pasted", [f"\ufeff{KEY}\r\n", f"  {KEY}  \x1b[2J", KEY.replace(" ", "\t")])
def test_only_the_key_is_kept(pasted):
    key = parse_public_key(pasted)
    assert key.text == KEY
    assert key.comment.isprintable()


@pytest.mark.parametrize(
    ("pasted", "words"),
    [
        ("", "0 lines"),
        (f"{KEY}\n{KEY}", "2 lines"),
        (f"{KEY} a\r{KEY}", "2 lines"),
        (f'command="true" {KEY}', "Options before a key"),
        (f"cert-authority {KEY}", "Options before a key"),
        (KEY.replace("ed25519", "dss", 1), "key type"),
        ('{"message": "API rate limit exceeded"}', "key type"),
        (KEY.replace("ed25519", "rsa", 1), "damaged"),
        (KEY[:-8], "damaged"),
        (f"{KEY}AAAA", "damaged"),
        ("ssh-ed25519", "damaged"),
        ("ssh-ed25519 é", "damaged"),
    ],
)
def test_what_is_not_one_plain_key(pasted, words):
    assert words in refusal(pasted)
