"""Unfinished uploads: in any order, through a restart, bounded and private."""

import errno
import hashlib
import io
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from devpod_spawner.agent.common.tickets import Refusal
from devpod_spawner.agent.storage import uploads
from devpod_spawner.agent.storage.uploads import Uploads

CODE = random.Random(0).randbytes(1000)
DIGEST = hashlib.sha256(CODE).hexdigest()


class Failing(io.BytesIO):
    def __init__(self, data, error):
        super().__init__(data)
        self._error = error

    def read(self, size):
        if data := super().read(size):
            return data
        raise self._error


def send(folder, start, source, digest=DIGEST):
    """Each time to a new files pod."""
    source = io.BytesIO(source) if isinstance(source, bytes) else source
    return Uploads(folder).receive(
        source, start, len(CODE), digest, lambda file: file.replace(folder / "whole")
    )


def test_parts_may_come_in_any_order_twice_or_cut_short(tmp_path):
    assert not send(tmp_path, 600, CODE[600:])
    with pytest.raises(ConnectionError):
        send(tmp_path, 0, Failing(CODE[:100], ConnectionResetError()))
    assert not send(tmp_path, 500, CODE[500:700])
    assert Uploads(tmp_path).received(DIGEST) == [(0, 100), (500, 1000)]
    assert {each.stat().st_mode & 0o777 for each in tmp_path.iterdir()} == {0o600}
    assert send(tmp_path, 100, CODE[100:500])
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"whole": CODE}


def test_submits_of_the_same_code_at_once_all_succeed(tmp_path):
    pod, stored = Uploads(tmp_path), []

    def submit(_number):
        return pod.receive(
            io.BytesIO(CODE), 0, len(CODE), DIGEST, lambda file: stored.append(file.read_bytes())
        )

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(submit, range(200)))
    assert (set(stored), list(tmp_path.iterdir())) == ({CODE}, [])


def test_an_empty_part_finishes_an_upload_that_was_cut_at_its_very_end(tmp_path):
    with pytest.raises(ConnectionError):
        send(tmp_path, 0, Failing(CODE, ConnectionResetError()))
    assert send(tmp_path, len(CODE), b"")


def test_a_damaged_upload_and_one_that_fills_the_disk_leave_nothing(tmp_path):
    send(tmp_path, 0, bytes(500))
    with pytest.raises(Refusal, match="does not match"):
        send(tmp_path, 500, CODE[500:])
    assert not list(tmp_path.iterdir())
    with pytest.raises(OSError, match="full"):
        send(tmp_path, 0, Failing(CODE[:100], OSError(errno.ENOSPC, "full")))
    assert not list(tmp_path.iterdir())


def test_a_draft_that_its_user_deleted_begins_again(tmp_path):
    send(tmp_path, 0, CODE[:500])
    (tmp_path / f".upload-{DIGEST}").unlink()
    assert not send(tmp_path, 500, CODE[500:])
    assert Uploads(tmp_path).received(DIGEST) == [(500, 1000)]


@pytest.mark.parametrize(("limit", "value"), [("MAX_DRAFTS", 2), ("MAX_DRAFT_BYTES", 250)])
def test_the_oldest_of_too_many_drafts_go_and_so_do_stale_ones(tmp_path, monkeypatch, limit, value):
    for name, hours in {"a": 25, "b": 3, "c": 2, "d": 1}.items():
        send(tmp_path, 0, CODE[:100], name)
        for each in tmp_path.glob(f".upload-{name}*"):
            os.utime(each, (0, time.time() - hours * 3600))
    assert not list(tmp_path.glob(".upload-a*"))
    monkeypatch.setattr(uploads, limit, value)
    Uploads(tmp_path).sweep()
    assert {each.stem for each in tmp_path.iterdir()} == {".upload-c", ".upload-d"}
