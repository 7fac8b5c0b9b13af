"""A rank's log, from the real wrapper through the real sidecar."""

import subprocess

import pytest

from devpod_spawner.agent.common.job_log import SEGMENT_BYTES, SEGMENTS_KEPT
from devpod_spawner.core.jobs.logs import parse_tail
from tests.support import wait_until

# More than the spool keeps.
FLOOD = SEGMENT_BYTES * (SEGMENTS_KEPT + 2)
UNTIL_TOLD = "until [ -e {0} ]; do sleep 0.02; done".format


@pytest.fixture
def variables(empty_pod):
    output_dir = str(empty_pod.folder / "outputs")
    return {"DEVPOD_JOB_ID": "j1", "DEVPOD_OUTPUT_DIR": output_dir, "DEVPOD_ATTEMPT": "2", "NODE_RANK": "0"}


@pytest.fixture
def sidecar(empty_pod, variables):
    return empty_pod.serve("sidecar", env=variables, stdout=subprocess.PIPE)


@pytest.fixture
def rank(empty_pod, sidecar):
    return empty_pod


def log_file(pod):
    return pod.folder / "outputs" / "logs" / "attempt-2" / "rank-0.log"


def read(pod, **query):
    with pod.http("logs") as http:
        answer = http.get("log", params=query).raise_for_status()
    return int(answer.headers["X-Devpod-Offset"]), answer.content


def last_words(sidecar):
    sidecar.terminate()
    tail = parse_tail(sidecar.communicate(timeout=30)[0].splitlines()[-1])
    return tail.size, tail.data


def test_a_follower_gets_each_byte_as_it_comes_and_an_end(rank, sidecar, variables):
    with rank.http("logs") as http, http.stream("GET", "log?follow=1") as answer:
        script = rf"printf 'no end\r\377'; {UNTIL_TOLD('go')}; echo error >&2"
        rank.start_job("sh", "-c", script, env=variables, stdout=subprocess.DEVNULL)
        chunks = answer.iter_raw()
        assert next(chunks) == b"no end\r\xff"
        (rank.home / "go").touch()
        assert b"".join(chunks) == b"error\n"
    whole = b"no end\r\xfferror\n"
    assert log_file(rank).read_bytes() == whole
    assert read(rank, offset=3) == (3, whole[3:])
    assert read(rank, tail=6) == (8, b"error\n")
    assert read(rank, tail=999) == (0, whole)
    assert read(rank, offset=999, follow=1) == (999, b"")
    assert last_words(sidecar) == (len(whole), whole)


def test_the_log_takes_its_own_kind_of_ticket_and_sound_numbers(rank):
    for use, query, status in (
        (None, "", 401),
        ("ssh", "", 403),
        ("files", "", 403),
        ("logs", "offset=-1", 400),
    ):
        with rank.http(use) as http:
            assert http.get(f"log?{query}").status_code == status


def test_readers_that_stall_do_not_hold_the_job_up_and_the_file_has_it_all(rank, sidecar, variables):
    with rank.http("logs") as http, http.stream("GET", "log?follow=1") as answer:
        job = rank.start_job("head", "-c", str(FLOOD), "/dev/zero", env=variables, stdout=subprocess.PIPE)
        assert job.wait(120) == 0
        assert sum(map(len, answer.iter_raw())) == FLOOD == log_file(rank).stat().st_size
    assert len(list((rank.root / "run" / "log").iterdir())) == SEGMENTS_KEPT
    assert last_words(sidecar) == (FLOOD, bytes(65536))


def test_on_a_full_disk_the_job_goes_on_and_the_gap_is_told(rank, variables):
    log_file(rank).parent.mkdir(parents=True)
    log_file(rank).symlink_to("/dev/full")
    script = f"head -c {FLOOD} /dev/zero; echo done"
    assert rank.start_job("sh", "-c", script, env=variables, stdout=subprocess.DEVNULL).wait(120) == 0
    log_file(rank).unlink()
    offset, data = read(rank, offset=0)
    assert offset > 0
    assert offset + len(data) > FLOOD
    assert data.endswith(b"\0done\n")


def test_the_file_catches_up_once_it_can_be_written(rank, variables):
    log_file(rank).mkdir(parents=True)
    script = f"echo first; {UNTIL_TOLD('go')}; echo second"
    job = rank.start_job("sh", "-c", script, env=variables, stdout=subprocess.DEVNULL)
    wait_until(lambda: b"The job goes on" in read(rank)[1])
    log_file(rank).rmdir()
    (rank.home / "go").touch()
    assert job.wait(30) == 0
    warning, first, second = log_file(rank).read_text().splitlines()
    assert (first, second) == ("first", "second")
    assert "cannot be written" in warning


def test_the_tail_is_right_after_the_wrapper_was_killed(rank, sidecar, variables):
    script = f"echo last words; {UNTIL_TOLD('go')}; kill -9 $PPID"
    job = rank.start_job("sh", "-c", script, env=variables, stdout=subprocess.PIPE)
    assert job.stdout.readline() == b"last words\n"
    (rank.home / "go").touch()
    assert job.wait(30) == -9
    assert last_words(sidecar) == (11, b"last words\n")


def test_a_rank_that_never_ran_has_an_empty_tail(sidecar):
    assert last_words(sidecar) == (0, b"")


def test_a_process_left_behind_does_not_keep_the_job_open(pod):
    # It ends by itself, when the wrapper's end breaks its pipe.
    result = pod.job("sh", "-c", "echo done; while echo more; do sleep 0.01; done &")
    assert (result.returncode, result.stdout[:5]) == (0, "done\n")
