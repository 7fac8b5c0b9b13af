from datetime import timedelta

from devpod_spawner.core.usage.utilisation import POINTS, Utilisation
from tests.core.values import NOON


def history(*samples, start=None, seconds_per_point=60):
    use = start or Utilisation()
    for second, percent in samples:
        use = use.with_sample(percent, NOON + timedelta(seconds=second), seconds_per_point)
    return use


def test_a_point_is_the_mean_of_its_samples_and_a_gap_stays_a_gap():
    use = history((0, 100), (20, None), (40, 50), (60, None), (180, 0))
    assert use.percents == (*[None] * (POINTS - 4), 75, None, None, 0)


def test_old_samples_fall_off():
    use = history(*((60 * minute, minute) for minute in range(100)))
    assert use.percents == tuple(range(100 - POINTS, 100))
    assert history((10**6, 1), start=use).percents == (*[None] * (POINTS - 1), 1)


def test_another_pace_or_a_clock_set_back_begins_a_new_history():
    use, only_the_last = history((0, 10), (60, 20)), (*[None] * (POINTS - 1), 30)
    assert history((60, 30), start=use, seconds_per_point=10).percents == only_the_last
    assert history((0, 30), start=use).percents == only_the_last
