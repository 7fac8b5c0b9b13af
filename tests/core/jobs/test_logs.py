import base64
import json
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devpod_spawner.core.jobs.logs import TAIL_BYTES, MergedText, Tail, last_lines, parse_cursor, parse_tail


def printed(size, data):
    fields = {"size": size, "data": base64.b64encode(zlib.compress(data)).decode()}
    return b"listening\nDEVPOD-TAIL " + json.dumps(fields).encode() + b"\n"


def test_a_tail_knows_where_it_begins():
    tail = parse_tail(printed(1000, b"\xff end"))
    assert (tail, tail.offset) == (Tail(1000, b"\xff end"), 995)


@pytest.mark.parametrize(
    "output", [b"", b"DEVPOD-TAIL {", b"DEVPOD-TAIL []", printed(1, b"longer"), printed("9", b"")]
)
def test_a_damaged_tail_is_no_tail(output):
    assert parse_tail(output) is None


def test_a_tail_cannot_inflate_past_its_limit():
    assert len(parse_tail(printed(2**30, bytes(2**24))).data) == TAIL_BYTES


def test_a_cursor_holds_an_offset_for_each_rank():
    assert parse_cursor("2.0:15,2.11:0") == {(2, 0): 15, (2, 11): 0}


def test_last_lines_are_few_and_short():
    lines = last_lines(b"line\r\n" * 100 + b"x" * 60_000)
    assert lines == ["line"] * 29 + ["x" * 500]


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.text("ab\n", max_size=6))))
def test_merging_keeps_each_ranks_lines_whole_and_in_order(chunks):
    merged = MergedText()
    text = (b"".join(merged.add(rank, chunk.encode()) for rank, chunk in chunks) + merged.finish()).decode()
    for rank in range(3):
        label = f"[rank {rank}] "
        shown = [line.removeprefix(label) for line in text.splitlines() if line.startswith(label)]
        assert shown == "".join(chunk for each, chunk in chunks if each == rank).splitlines()


def test_a_line_with_no_end_is_not_held_back_for_ever():
    merged = MergedText()
    shown = b"".join(merged.add(0, b"." * 1000) for _ in range(100))
    assert shown.count(b".") > 80_000
    assert (shown + merged.finish()).count(b".") == 100_000
