"""The hub collects cycles late, so what every pass makes anew must be freed without that."""

import gc

from bench.queue.growth import FullCluster
from devpod_spawner.core.queue.likely import likely_starts


def test_a_plan_and_its_forecast_leave_no_cycles():
    cluster = FullCluster(10, seed=0)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        cluster.time_a_pass()
        cluster.time_a_pass()
        assert likely_starts(cluster.last_plan)
        gc.collect()
        assert not {
            type(each) for each in gc.garbage if type(each).__module__.startswith("devpod_spawner.core")
        }
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
