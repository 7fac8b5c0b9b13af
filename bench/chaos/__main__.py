"""python -m bench.chaos: some kinds of fault only, to look into a violation. Run it as root."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

from bench.chaos import listed
from bench.chaos.rounds import run
from bench.chaos.schedule import KINDS, full_rounds
from bench.setting import Setting
from tests.support.databases import BACKENDS

parser = argparse.ArgumentParser(prog="python -m bench.chaos", description=__doc__)
parser.add_argument("--without", action="append", default=[], choices=KINDS, help="may be repeated")
parser.add_argument("--database", choices=BACKENDS, default=BACKENDS[0])
parser.add_argument("--rounds", type=int, default=1)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--log", type=Path, help="where to keep the hub's log")
options = parser.parse_args()
with ExitStack() as stack:
    sandbox = Setting(stack, names=frozenset(), rounds=None, seed=options.seed).sandbox
    rounds = full_rounds(options.seed, options.rounds, options.without)
    outcome = run(sandbox, rounds, seed=options.seed, keep_log=options.log, backend=options.database)
for name in ("faults", "misses", "accepted", "not_accepted", "checked"):
    print(f"{name}: {listed(getattr(outcome, name))}")
sys.exit("\n".join(map(str, outcome.violations)) or None)
