"""The short form of `./scripts/bench --only chaos`. It breaks the whole sandbox, so nothing may run beside it."""

import pytest

from bench.chaos.rounds import run
from bench.chaos.schedule import KINDS, each_kind_once
from sandbox.process import last_lines

pytestmark = pytest.mark.slow


@pytest.mark.timeout(900)
def test_nothing_is_lost_when_every_kind_of_fault_comes_once(sandbox, tmp_path):
    log = tmp_path / "hub.log"
    outcome = run(sandbox, [each_kind_once(seed=0)], seed=0, keep_log=log, backend="postgresql")
    print(last_lines("\n".join(line for line in log.read_text().splitlines() if "] 200 " not in line), 400))
    assert list(map(str, outcome.violations)) == []
    assert outcome.faults == dict.fromkeys(KINDS, 1)
    assert outcome.accepted.keys() >= {"start", "stop", "extend", "job", "disk copy", "write"}
    assert outcome.accepted.keys() >= {"multi-node start", "resize", "pipeline", "preemptible job"}
    assert outcome.accepted.keys() >= {"SSH echo", "cell"}
