import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from devpod_spawner.agent.common.tickets import Refusal, TicketChecker
from tests.agent.local_pod import POD_UID, encode, public_text, sign

HUB = Ed25519PrivateKey.from_private_bytes(b"h" * 32)
OTHER_HUB = Ed25519PrivateKey.from_private_bytes(b"o" * 32)
CHECKER = TicketChecker(public_text(HUB), POD_UID)
KEY = "SHA256:" + "a" * 43
NOW = 1000


def test_a_good_ticket_gives_its_keys_and_nothing_else():
    ticket = sign(HUB, exp=NOW + 60, keys=[KEY, "%h; reboot", KEY + "\nPermitRootLogin yes", 7])
    assert CHECKER.check(ticket, "ssh", NOW).fingerprints == [KEY]


@pytest.mark.parametrize(
    ("ticket", "status", "words"),
    [
        ("", 401, "No ticket"),
        (sign(HUB, exp=NOW - 1), 401, "expired"),
        (sign(HUB, exp=float("nan")), 401, "expired"),
        (sign(HUB, exp=NOW + 60, pod="another"), 403, "another pod"),
        (sign(HUB, exp=NOW + 60, use="logs"), 403, "not for ssh"),
        (sign(OTHER_HUB, exp=NOW + 60), 401, "not signed"),
        (sign(HUB, exp=NOW + 60).split(".")[0] + ".", 401, "not signed"),
        (encode(b"{}") + "." + sign(HUB, exp=NOW + 60).split(".")[1], 401, "not signed"),
        (sign(HUB, exp=NOW + 60, v=2), 401, "format"),
        (sign(HUB, exp="never"), 401, "format"),
    ],
    ids=[
        "none",
        "expired",
        "nan",
        "other pod",
        "other use",
        "other hub",
        "unsigned",
        "edited",
        "newer",
        "malformed",
    ],
)
def test_bad_tickets_are_refused_with_the_reason(ticket, status, words):
    with pytest.raises(Refusal, match=words) as refusal:
        CHECKER.check(ticket, "ssh", NOW)
    assert refusal.value.status == status


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("Ab9-_=.+ \0é", max_size=120))
def test_any_other_text_is_a_refusal_and_never_a_crash(text):
    with pytest.raises(Refusal):
        CHECKER.check(text, "ssh", NOW)


GOOD = sign(HUB, exp=NOW + 60, keys=[KEY])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, len(GOOD)), st.integers(0, 3), st.text("Ab9-_=.+ \0é", max_size=3))
def test_no_edit_of_a_ticket_changes_what_it_opens(place, cut, inserted):
    try:
        outcome = CHECKER.check(GOOD[:place] + inserted + GOOD[place + cut :], "ssh", NOW)
    except Refusal as refusal:
        outcome = refusal.status
    assert outcome in (401, ([KEY], None))


CLAIMS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([KEY, POD_UID, "ssh", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a"), inner),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(["v", "pod", "exp", "keys", "use"]), CLAIMS)
def test_a_signed_claim_of_any_shape_gives_only_fingerprints_or_a_refusal(name, value):
    try:
        ticket = CHECKER.check(sign(HUB, **{"exp": NOW + 60, "keys": [KEY], name: value}), "ssh", NOW)
    except Refusal:
        return
    assert set(ticket.fingerprints) <= {KEY}
    assert name not in ("pod", "use") or value in (POD_UID, "ssh")
