from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.pods import shares
from devpod_spawner.core.settings.shares import ShareSettings

SHARE = shares.Share(
    id="a",
    owner="gh1",
    owner_name="ada",
    server="",
    guest="gh2",
    guest_name="grace",
    port=7860,
    expires_at=datetime(2027, 1, 1, tzinfo=UTC),
)


def pod_with(annotations):
    return {"metadata": {"annotations": annotations}}


def test_a_pod_keeps_its_shares_and_a_spoilt_list_lets_nobody_in():
    both = (SHARE, replace(SHARE, id="b", port=None))
    assert shares.shares_of(pod_with(shares.as_annotation(both))) == both
    assert shares.shares_of(pod_with({})) == shares.shares_of(pod_with({names.SHARES: "[{"})) == ()


@pytest.mark.parametrize(
    ("settings", "port", "words"),
    [
        ({}, 8888, "leave the port out"),
        ({}, 2222, "SSH"),
        ({}, 2223, "SSH"),
        ({}, 2224, "SSH"),
        ({"ports": False}, 7860, "share ports"),
        ({"jupyterlab": False}, None, "share JupyterLab"),
    ],
)
def test_what_cannot_be_shared(settings, port, words):
    with pytest.raises(Refusal, match=words):
        shares.check_may_share(ShareSettings(**settings), port, 8888)


def test_a_share_always_ends():
    assert shares.length_of(ShareSettings(), None) == timedelta(hours=8)
    assert shares.length_of(ShareSettings(max="1h"), None) == timedelta(hours=1)
    with pytest.raises(Refusal, match="7d at most"):
        shares.length_of(ShareSettings(), "8d")


def test_a_full_pod_takes_a_new_end_but_no_new_share():
    full = [replace(SHARE, id=str(number)) for number in range(shares.MOST_IN_A_POD)]
    later = replace(full[0], expires_at=datetime(2028, 1, 1, tzinfo=UTC))
    assert set(shares.with_share(full, later)) == {later, *full[1:]}
    with pytest.raises(Refusal, match="End one first"):
        shares.with_share(full, SHARE)
