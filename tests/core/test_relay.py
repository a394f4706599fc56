import json
import logging
import re
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_mltrain.launcher.protocol.curves import MOST_POINTS
from airflow_mltrain.launcher.protocol.report import PROGRESS_PREFIX, WARNING_PREFIX
from airflow_mltrain.lifecycle.curves import Curves
from airflow_mltrain.lifecycle.relay import LONGEST_LINE, Relay
from airflow_mltrain.model.terminal import only_colours

MESSY = "één\r\n 10%\r 50%\r100%\nbad ".encode() + b"\xff\x00 bytes\n\x1b[2Kcleared\n\nlast"


@given(st.lists(st.integers(0, len(MESSY)), max_size=8).map(sorted))
def test_lines_are_the_same_wherever_the_reads_split_them(cuts):
    relay = Relay(limit=10**6)

    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        relay.feed({"": MESSY[start:end]})
        relay = msgspec.convert(json.loads(json.dumps(msgspec.to_builtins(relay))), Relay)
    relay.flush()

    assert relay.tail == ["één", "100%", "bad \ufffd bytes", "cleared", "", "last"]


def test_a_50_mb_line_is_cut_and_never_held_whole(task_log):
    relay = Relay(limit=10**6)

    for _ in range(50):
        relay.feed({"": b"x" * 10**6})
        assert len(relay.unfinished[""]) <= LONGEST_LINE + 2
    relay.feed({"": b"\nnext\n"})

    assert task_log == ["x" * LONGEST_LINE + " … (the line is cut here)", "next"]


def test_a_flood_stops_at_the_limit_and_says_where_the_rest_is(task_log):
    relay = Relay(limit=10_000)

    relay.feed({"": b"\n" * 100_000 + b"the end\n"})

    assert len(task_log) == 101
    assert "max_log_size" in task_log[-1]
    assert relay.tail[-1] == "the end"


def test_ranks_do_not_mix_and_metrics_lines_are_not_shown(task_log):
    relay = Relay(limit=10**6)

    relay.feed({"": b"half ", "rank 1": b"other\n"})
    progress = relay.feed({"": f'and half\n{PROGRESS_PREFIX}{{"loss": 1}}\n'.encode()})

    assert task_log == ["[rank 1] other", "half and half"]
    assert progress == [PROGRESS_PREFIX + '{"loss": 1}']


def test_the_launchers_warnings_are_logged_as_warnings_from_every_rank(caplog):
    caplog.set_level(logging.INFO, "airflow_mltrain")
    lines = f"{WARNING_PREFIX}No model.\nsaid {WARNING_PREFIX}\n".encode()

    Relay(limit=10**6).feed({"": lines, "rank 1": lines})

    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"] * 2


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("\x1b[1;31mred\x1b[0m\tplain é", None),
        ("\x1b[38;5;208ma\x1b[48;2;1;2;3mb\x1b[m", None),
        ("\x1b[01;32mleft on", "\x1b[01;32mleft on\x1b[0m"),
        ("a\x1b]0;title\x07b\x1b]52;c;Y29weQ==\x1b\\c", "abc"),
        ("\x1b]8;;https://example.org\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("a\x1bcb\x1b(0c\x1b7d\x1bP$q\x1b\\e", "abcde"),
        ("a\x1b[?1049hb\x1b[>4;2mc\x1b[8md\x1b[2 qe\x1b[6n", "abcde"),
        ("a\x9b2Jb\x9d0;title\x9cc\x7f\x08\x07\x0e", "abc"),
        ("\x1b\x1b[2K[2J", "[2J"),
        ("\x1b]0;never ended", "0;never ended"),
    ],
)
def test_of_a_terminals_control_sequences_only_colours_pass(printed, shown):
    lines = Relay(limit=0).lines({"": f"{printed}\n".encode()})

    assert list(lines) == [("", shown or printed)]


@given(st.text("\x1b[]P\\\x07\x9b\x9d\r0123;?mJc"))
def test_no_text_leaves_anything_but_a_colour_to_obey(text):
    assert re.sub(r"\x1b\[[0-9;]*m", "", only_colours(text)).isprintable()


def test_curves_stay_small_keep_their_ends_and_span_the_whole_run():
    curves = Curves()

    for step in range(20_000):
        curves.add(json.dumps({"step": step, "loss": 1 / (step + 1)}))

    steps = [x for x, _ in curves.points["loss"]]
    assert len(steps) <= MOST_POINTS
    assert (steps[0], steps[-1]) == (0, 19_999)
    assert max(later - earlier for earlier, later in pairwise(steps)) < 600


def test_curves_pass_over_what_cannot_be_drawn_and_follow_a_resume():
    curves = Curves()
    rows = ['{"epoch": 1, "loss": 3}', '{"epoch": 2, "loss": 2}', '{"epoch": 3, "lo', "[]"]

    for row in [*rows, '{"epoch": 2, "loss": 2.5, "a": NaN, "b": "x", "c": true, "__type": 1}']:
        curves.add(row)

    assert curves.points == {"loss": [(1, 3), (2, 2.5)]}
