import json
import subprocess
from datetime import timedelta
from pathlib import Path

import playwright
import pytest

import devpod_spawner
from devpod_spawner.core.durations import format_duration

# Seconds, the exact text and the rough one.
CASES = [
    (-5, "0s", "0s"),
    (0, "0s", "0s"),
    (59.9, "59s", "59s"),
    (89, "1m29s", "1m"),
    (150, "2m30s", "2m"),
    (151, "2m31s", "3m"),
    (3599, "59m59s", "1h"),
    (3605, "1h5s", "1h"),
    (5400, "1h30m", "1h30m"),
    (86399, "23h59m59s", "1d"),
    (95436, "1d2h30m36s", "1d2h"),
    (172800, "2d", "2d"),
    (183600, "2d3h", "2d3h"),
]


@pytest.mark.parametrize(("seconds", "exact", "rough"), CASES)
def test_a_duration_is_written_as_users_type_it(seconds, exact, rough):
    for duration in (seconds, timedelta(seconds=seconds)):
        assert (format_duration(duration), format_duration(duration, rough=True)) == (exact, rough)


def test_the_pages_write_the_same():
    source = (Path(devpod_spawner.__file__).parent / "hub/static/lib/durations.js").read_text()
    written = (
        f"{json.dumps(CASES)}.map(([s]) => [s, formatDuration(s), formatDuration(s, {{ rough: true }})])"
    )
    node = Path(playwright.__file__).parent / "driver/node"
    script = f"{source}\nconsole.log(JSON.stringify({written}));"
    printed = subprocess.check_output([node, "--input-type=module"], input=script, text=True)
    assert list(map(tuple, json.loads(printed))) == CASES
