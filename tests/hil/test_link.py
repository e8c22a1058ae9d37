import io
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drivewatch.hil.link import Frame, Kind, Link, LinkError, decode
from drivewatch.hil.vectors import Feed

awkward_bytes = st.lists(st.sampled_from([0x7E, 0x7D, 0x5E, 0x5D, 0, 255]), max_size=40).map(bytes)


@given(st.integers(0, 255), awkward_bytes, st.data())
def test_a_frame_survives_the_line_and_no_flipped_bit_does(sequence, payload, data):
    frame = Frame(sequence, Kind.WRITE, payload)
    line = bytearray(frame.encode()[1:-1])
    assert 0x7E not in line
    assert decode(bytes(line)) == frame
    line[data.draw(st.integers(0, len(line) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    assert decode(bytes(line)) is None


def answered_by(line, kind=Kind.HELLO, timeout_s=60):
    port = SimpleNamespace(write=lambda _: None, read=io.BytesIO(line).read)
    return Link(port).ask(kind, b"", timeout_s)


def test_noise_and_stale_answers_are_passed_over():
    wanted = Frame(1, Kind.DONE, b"yes")
    assert answered_by(b"noise" + Frame(9, Kind.DONE).encode() + wanted.encode()) == wanted


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"", "no answer"),
        (b"noise\x7e", "only damaged"),
        (b"login: ", "only damaged"),
        (Frame(0, Kind.READY).encode(), "restarted"),
    ],
)
def test_a_dead_or_hopeless_line_is_an_error(line, message):
    with pytest.raises(LinkError, match=message):
        answered_by(line, Kind.RUN, timeout_s=0.3)


def test_the_host_never_repeats_while_the_target_speaks():
    """A board that polls its UART would lose the start of each repeat, report that as damage, and so on for ever."""
    damaged, events = Frame(0, Kind.DAMAGED).encode(), []
    reads = iter([damaged, damaged[:4], damaged[4:], b"", Frame(1, Kind.DONE).encode()])
    port = SimpleNamespace(write=lambda _: events.append("write"), read=lambda: events.append("read") or next(reads))
    link = Link(port)
    assert link.ask(Kind.RUN, b"", timeout_s=60).kind == Kind.DONE
    assert (events, link.repeats) == (["write", *4 * ["read"], "write", "read"], 1)


def test_a_request_that_is_lost_whole_is_sent_again(monkeypatch):
    monkeypatch.setattr("drivewatch.hil.link._FIRST_REPEAT_S", 0.01)
    writes = []
    port = SimpleNamespace(write=writes.append, read=lambda: Frame(1, Kind.DONE).encode() if writes[1:] else b"")
    assert Link(port).ask(Kind.RUN, b"", timeout_s=60).kind == Kind.DONE
    assert writes == 2 * [Frame(1, Kind.RUN).encode()]


@given(st.integers(1, 60), st.sets(st.integers(0, 59)), st.integers(6, 400), st.integers(1, 5), st.integers(1, 3))
def test_a_feed_in_parts_is_the_same_input(samples, marked, most_bytes, most_marks, repeats):
    def spelt_out(feeds):
        return [(byte, at in feed.marks) for feed in feeds for at, byte in [*enumerate(feed.data)] * feed.repeats]

    marks = [6 * index for index in sorted(marked) if index < samples]
    whole = Feed(bytes(index % 251 for index in range(6 * samples)), 12, repeats, marks, sample_bytes=6)
    parts = list(whole.parts(most_bytes, most_marks))
    assert spelt_out(parts) == spelt_out([whole])
    assert all(len(part.data) <= most_bytes and len(part.marks) <= most_marks for part in parts)
    assert all(len(part.data) % 6 == 0 for part in parts)
