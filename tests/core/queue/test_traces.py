"""Job logs are read as people save them, or refused with the cause."""

from contextlib import ExitStack

import pytest

from bench.setting import Setting
from bench.trace import measure, measures_of
from bench.trace.logs import read_trace
from sandbox.errors import SandboxError

CLEAN = "submit,run,limit,gpus,user\n0,3600,7200,8,ada\n60,600,1200,12,bob\n"


def read(tmp_path, content, nodes=2):
    (tmp_path / "log.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_trace(tmp_path / "log.csv", nodes, 0)


def test_a_log_is_played_through_the_plan_and_its_peers(tmp_path):
    found = measures_of(read(tmp_path, CLEAN))
    assert (found["waited"], found["promises_kept"], found["likely_range_holds"]) == (1, 1, 1)
    assert found["mean wait, min"] == found["mean wait, min: first fit"] == 29.5


@pytest.mark.parametrize(
    ("wanted", "name"), [("mean_wait_ratio", "promises_kept"), ("promises_kept", "trace_promises_kept")]
)
def test_the_figure_of_the_made_up_weeks_is_not_overwritten(tmp_path, wanted, name):
    read(tmp_path, CLEAN)
    traces = [(tmp_path / "log.csv", 2)]
    setting = Setting(ExitStack(), names=frozenset([wanted]), rounds=None, seed=0, traces=traces)
    assert [each.name for each in measure(setting) if each.name.endswith("promises_kept")] == [name]


def test_work_that_a_hub_would_refuse_is_noted(tmp_path):
    trace = read(tmp_path, CLEAN + "70,60,90000,16,cy\n80,60,90000,8,cy\n")
    assert trace.notes[0].startswith("1 of 4 jobs were too large for so long a lease")


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ", ").replace("submit", "Submit") + ",,,,\n\n",
        'user,gpus,note,limit,run,submit\nbob,12,"a, b",1200,600.0,60\nada,8,,7200,3600,0',
    ],
)
def test_a_saved_log_reads_as_the_clean_one(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, CLEAN)


def test_missing_users_and_limits_are_drawn_and_noted(tmp_path):
    trace = read(tmp_path, "submit,run,gpus\n0,3600,8\n")
    assert trace == read(tmp_path, "submit,run,limit,gpus,user\n0,3600,,8,\n")
    assert trace.notes[0].startswith("1 of 1 jobs had no user")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("submit,gpus\n0,1\n", "needs one column each for run"),
        (CLEAN.replace(",", ";"), "begins with 'submit;run"),
        (CLEAN.replace("600,1200", "10m,1200"), "line 3: run must be a number from 0 up, not '10m'"),
        (CLEAN.replace("3600", "3,600"), "line 2 has 6 values for 5 columns"),
        (CLEAN.encode("utf-16"), "cannot be read"),
        ("submit,run,gpus\n", "has no jobs"),
    ],
)
def test_a_log_that_cannot_be_read_says_why(tmp_path, content, cause):
    with pytest.raises(SandboxError, match=cause):
        read(tmp_path, content)
