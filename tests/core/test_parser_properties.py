"""Whatever is typed gives the right value or a short refusal, and never a crash."""

import base64
import struct
from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import build_catalog, choose_gpu
from devpod_spawner.core.jobs.overrides import read_amount
from devpod_spawner.core.storage.rules import read_size
from devpod_spawner.core.units import LONGEST_DURATION, parse_duration
from devpod_spawner.core.users.ssh_keys import parse_public_key
from tests.core import values

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=200)
ODD = [
    "",
    " ",
    "\t",
    "\n",
    "\0",
    "\xa0",
    "\u0663",
    "\xb2",
    "\u017f",
    "\u212a",
    "\u0130",
    "\ud800",
    "9" * 5000,
]
CATALOG = build_catalog(values.settings(), [values.node()], [])
KEY_TYPES = [
    "ssh-ed25519",
    "ssh-rsa",
    "ecdsa-sha2-nistp256",
    "sk-ssh-ed25519@openssh.com",
    "sk-ecdsa-sha2-nistp256@openssh.com",
]
KEY_FIELDS = [
    b"",
    b"\0",
    b"\1\0\1",
    b"nistp256",
    b"ssh:",
    b"k" * 32,
    b"\4" + b"k" * 64,
    b"\2" * 33,
    b"k" * 257,
]


def spelled_from(*pieces):
    piece = st.sampled_from(pieces)
    return st.lists(piece | piece.map(str.upper) | st.sampled_from(ODD), max_size=5).map("".join)


def read(parser, *arguments):
    try:
        return parser(*arguments)
    except Refusal as refusal:
        message = refusal.message
    assert message.isprintable()
    assert len(message) < 800
    return None


@SEEDED
@given(spelled_from("1", "0", "30", ".5", "1h", "2d", "4000d", "-", ".", "e", *"dhms"))
def test_a_duration_is_in_range_or_refused(text):
    if (duration := read(parse_duration, text)) is not None:
        assert timedelta(seconds=1) <= duration <= LONGEST_DURATION


@SEEDED
@given(st.tuples(*[st.integers(0, 999)] * 3, st.integers(1, 999)), st.sampled_from(["", " "]))
def test_a_durations_parts_add_up_and_its_description_reads_back(parts, gap):
    days, hours, minutes, seconds = parts
    duration = parse_duration(gap.join(f"{n}{gap}{unit}" for n, unit in zip(parts, "dhms", strict=True) if n))
    assert duration == timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    assert parse_duration(format_duration(duration)) == duration


@SEEDED
@given(
    spelled_from("h100", "h100:", "h100:0", "cpu", "none", ":", "0", "2", "9", "-", "+", ".", "_", "0" * 5000)
)
def test_a_gpu_choice_is_on_offer_and_as_typed_or_refused(text):
    if choice := read(choose_gpu, text, CATALOG, ()):
        assert choice.count in CATALOG["h100"].counts_on_offer
        typed = "".join(text.lower().split()).removeprefix("h100").lstrip(":0")
        assert (typed or "1") == str(choice.count)


@SEEDED
@given(spelled_from("1", "0", "1.5", ".", "e", "e99", "-", "+", "Gi", "2Gi", "G", "m", "Ei", "B"))
def test_an_amount_is_one_that_kubernetes_can_count_or_refused(text):
    for size in (
        read(read_size, text, values.settings()),
        read(read_amount, "cpu", text, "cpu"),
        read(read_amount, "memory", text, "memory"),
    ):
        assert size is None or 0 < size < 2**63


@settings(SEEDED, max_examples=500)
@given(
    st.sampled_from(KEY_TYPES),
    st.lists(st.sampled_from(KEY_FIELDS) | st.binary(max_size=4), min_size=1, max_size=3),
    st.just("") | spelled_from(" ada", "=", "\r", "\x1b", "\u2028"),
)
def test_a_key_is_kept_as_one_plain_line_or_refused(kind, fields, rest):
    blob = b"".join(struct.pack("!I", len(each)) + each for each in (kind.encode(), *fields))
    line = f"{kind} {base64.b64encode(blob).decode()}"
    if key := read(parse_public_key, line + rest):
        assert key.text == line
        assert key.comment.isprintable()
