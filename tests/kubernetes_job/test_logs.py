"""A log arrives with no gap and no repeat, whatever happens to the stream."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_mltrain.backends.kubernetes.log_lines import ROTATION_NOTICE, Position, lines_after
from airflow_mltrain.model.errors import Unavailable
from tests.support.servers import eventually


class Reader:
    def __init__(self, training):
        training.cluster.node.scripted = True
        self.backend = training.backend
        self.job = training.submit(launcher=False, storage=None)
        self.pod = training.running_pod()
        self.container, self.log = self.pod.main, self.pod.main.log
        self.cursor, self.text = {}, b""

    def read(self):
        chunk = self.backend.read_log(self.job, self.cursor, False)
        self.cursor, self.text = chunk.cursor, self.text + chunk.streams.get("", b"")
        return chunk

    def until(self, end):
        eventually(lambda: self.read() and self.text.endswith(end))
        return self.text


@pytest.fixture
def reader(training):
    return Reader(training)


def test_a_dropped_stream_leaves_no_gap_and_no_repeat(reader):
    reader.container.say("same", "same", "a")
    reader.until(b"a\n")
    eventually(lambda: reader.log.followers)

    reader.log.drop_streams()
    reader.container.say("same", "b")
    reader.until(b"b\n")
    reader.log.write(b"no line break")
    reader.container.finish()

    assert reader.until(b"break") == b"same\nsame\na\nsame\nb\nno line break"
    assert reader.read().streams == {}


def test_lines_written_just_before_a_rotation_arrive(reader):
    reader.container.say("a")
    reader.until(b"a\n")
    eventually(lambda: reader.log.followers)

    for line in "bcd":
        reader.container.say(line)
        reader.log.rotate()
    reader.container.say("e")
    reader.container.finish()

    assert reader.until(b"e\n") == b"a\nb\nc\nd\ne\n"


def test_a_rotation_that_nobody_followed_is_owned_up_to_and_stalls_nothing(reader):
    reader.container.say("a")
    reader.until(b"a\n")
    eventually(lambda: reader.log.followers)
    reader.log.drop_streams()

    reader.container.say("gone")
    reader.log.rotate()
    reader.container.say("b")

    assert reader.until(b"b\n") == b"a\n" + ROTATION_NOTICE + b"b\n"


def test_a_flood_within_one_second_comes_in_bounded_pieces(reader):
    lines = [f"{number:0999}" for number in range(6000)]
    reader.container.say(*lines, "end")
    reader.container.finish()

    first = eventually(lambda: (chunk := reader.read()).streams and chunk)

    assert first.more
    assert len(first.streams[""]) < 3 * 2**20
    assert reader.until(b"end\n").decode().split() == [*lines, "end"]


def test_a_node_that_does_not_answer_for_a_while_loses_no_last_line(reader, kubernetes):
    reader.container.say("last")
    reader.container.finish()
    eventually(lambda: not reader.backend.status(reader.job).state.is_live)

    kubernetes.node.disconnect()
    with pytest.raises(Unavailable):
        reader.read()
    kubernetes.node.reconnect()

    assert reader.until(b"last\n") == b"last\n"


def test_an_old_cursor_reads_the_same_again(reader):
    reader.container.say("a")
    reader.until(b"a\n")
    old = reader.cursor
    reader.container.say("b")
    reader.until(b"b\n")

    assert reader.backend.read_log(reader.job, old, False).streams == {"": b"b\n"}


@given(
    gaps=st.lists(st.sampled_from([0, 0, 1, 4 * 10**8, 2 * 10**9]), min_size=1, max_size=20),
    sizes=st.lists(st.integers(1, 5), min_size=20, max_size=20),
    chunk=st.integers(1, 100),
)
def test_reads_that_stop_anywhere_add_up_to_the_log(gaps, sizes, chunk):
    now, stamped = 0, []
    for number, gap in enumerate(gaps):
        now += gap
        stamped.append((f"2030-01-01T00:00:{now // 10**9:02}.{now % 10**9:09}+08:00", number % 2))

    position, read = Position(), []
    for size in sizes:
        since = position.second[:19]
        log = "".join(f"{at} {text}\n" for at, text in stamped if at[:19] >= since).encode()
        chunks = [log[start : start + chunk] for start in range(0, len(log), chunk)]
        for line in list(lines_after(position, chunks, is_whole=True))[:size]:
            position = line.position
            read.append(int(line.text))

    assert read == [text for _, text in stamped]
