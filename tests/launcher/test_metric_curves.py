"""From rows to curves: their axes, their thinning, resumes, and two sources of one metric."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_mltrain.launcher.metrics.board import CLOCK, FILE, PRINTED, START, Board
from airflow_mltrain.launcher.protocol.curves import MOST_CURVES, MOST_POINTS
from airflow_mltrain.lifecycle.curves import Curves

RESUME = START, {"time": 100.0}


def board_of(*rows):
    board = Board()
    for row in rows:
        board.add(*row if isinstance(row, tuple) else (FILE, row))
    return board


def curves_of(*rows):
    return msgspec.convert(board_of(*rows).summary()[1], Curves)


def rows_of(names, *values):
    """Each row's `y` is its number."""
    return [
        row if row is RESUME else {**dict(zip(names.split(), row, strict=True)), "y": number}
        for number, row in enumerate(values)
    ]


@pytest.mark.parametrize(
    ("rows", "axis", "xs"),
    [
        (rows_of("step", [10], [20], [30]), "step", [10, 20, 30]),
        (rows_of("", [], [], []), None, [1, 2, 3]),
        (rows_of("epoch step", [0, 0], [0, 1], [1, 2]), "step", [0, 1, 2]),
        (rows_of("epoch step", [0, 0], [0, 1], [1, 0], [1, 1], [2, 0]), "step", [0, 1, 2, 3, 4]),
        (rows_of("step", [50], [100], [50], [100]), "step", [50, 100, 150, 200]),
        (rows_of("epoch batch", [1, 1], [1, 2], [2, 1], [2, 2]), "batch", [1, 2, 3, 4]),
        (rows_of("epoch", [0], [0], [0], [1], [1]), None, [0, 1, 2, 3, 4]),
        (rows_of("step", [100], [100], [200]), "step", [100, 101, 200]),
        (rows_of("batch", [32], [32]), None, [1, 2]),
    ],
)
def test_within_a_start_every_row_has_its_own_place(rows, axis, xs):
    curves = curves_of(*rows)

    assert (curves.axis, curves.points["y"]) == (axis, list(zip(xs, range(9), strict=False)))


@pytest.mark.parametrize(
    ("rows", "points", "resumes"),
    [
        (rows_of("step", [1], [2], [3], RESUME, [2]), [(1, 0), (2, 4)], [2]),
        (rows_of("step", [1], [2], RESUME, [2]), [(1, 0), (2, 3)], [2]),
        (rows_of("step", [1], RESUME, [2]), [(1, 0), (2, 2)], [2]),
        (rows_of("step", [1], [2], RESUME, [1]), [(1, 3)], None),
        (rows_of("", [], RESUME, []), [(1, 0), (2, 2)], [2]),
        (rows_of("step", [1], [2], [3], [2]), [(1, 0), (2, 3)], None),
        (
            rows_of("epoch step", [0, 0], [0, 1], [1, 0], [1, 1], [2, 0], RESUME, [1, 1], [2, 0]),
            [(0, 0), (1, 1), (2, 2), (3, 6), (4, 7)],
            [3],
        ),
        (
            rows_of("epoch", [0], [0], [1], [1], [2], RESUME, [1], [1]),
            [(0, 0), (1, 1), (2, 6), (3, 7)],
            [2],
        ),
    ],
)
def test_steps_that_are_done_again_keep_the_latest_value(rows, points, resumes):
    curves = curves_of(*rows)

    assert (curves.points["y"], curves.resumes.get("y")) == (points, resumes)


@pytest.mark.parametrize("counts", [True, False], ids=["from 0 again", "no step"])
@pytest.mark.parametrize(
    ("after", "whole"),
    [([7, 6, 5], [9, 8, 7, 6, 5]), ([7.5, 5], [9, 8, 7, 6, 7.5, 5]), ([8], [9, 8, 7, 6, 8])],
    ids=["repeats", "differs", "is like a value from before the checkpoint"],
)
def test_printed_values_are_replaced_only_where_they_are_plainly_repeated(counts, after, whole):
    def printed(values, first=0):
        return [
            (PRINTED, {"y": y, **({"step": n} if counts else {})})
            for n, y in enumerate(values, first)
        ]

    before = [(CLOCK, {"time": 99}), *printed([9, 8]), (CLOCK, {"time": 101}), *printed([7, 6], 2)]

    curve = curves_of(*before, RESUME, *printed(after)).points["y"]

    assert curve == list(enumerate(whole, 0 if counts else 1))


def test_a_row_with_no_step_is_at_the_step_before_it():
    curves = curves_of({"step": 5, "loss": 1}, {"val": 2}, {"epoch": 1, "acc": 3})

    assert curves.points == {"loss": [(5, 1)], "val": [(5, 2)], "acc": [(1, 3)]}
    assert (curves.axis, curves.axes) == ("step", {"acc": "epoch"})


@pytest.mark.parametrize("every", [7, 5000])
def test_extremes_survive_thinning_in_the_record_and_in_the_log(every):
    board, logged = Board(), Curves()
    for step in range(5000):
        board.add(FILE, {"step": step, "y": {777: 90, 2345: -90}.get(step, step % 3)})
        if (step + 1) % every == 0 or step == 4999:
            logged.add(json.dumps(board.take_news()))

    for curve in (board.summary()[1]["points"]["y"], logged.points["y"]):
        assert len(curve) <= MOST_POINTS
        assert {(0, 0), (777, 90), (2345, -90), (4999, 1)} <= set(curve)


def test_the_log_gets_only_a_few_points_at_a_time_of_a_long_curve():
    board = board_of(*({"step": step, "y": step % 7} for step in range(20_000)))
    board.take_news()
    for step in range(20_000, 20_070):
        board.add(FILE, {"step": step, "y": step % 7})

    (stretch,) = board.take_news()

    assert len(stretch.points) <= 6
    assert board.take_news() == []


def test_two_files_of_a_framework_give_one_curve_whichever_is_ahead():
    arrivals = [
        ("events", 1),
        ("state", 1),
        ("state", 2),
        ("state", 3),
        ("events", 2),
        ("events", 4),
    ]

    board = board_of(*((source, {"step": step, "y": step}) for source, step in arrivals))

    assert board.summary()[1]["points"] == {"y": [(1, 1), (2, 2), (3, 3), (4, 4)]}
    assert board.last == {"step": 4, "y": 4}


def test_the_metrics_file_wins_a_name_even_if_it_comes_later():
    board, logged = board_of(("events", {"step": 1, "loss": 99, "lr": 1})), Curves()
    logged.add(json.dumps(board.take_news()))

    board.add(FILE, {"step": 5, "loss": 2})
    board.add("events", {"step": 9, "loss": 98, "lr": 2})
    logged.add(json.dumps(board.take_news()))

    assert logged.points == {"loss": [(5, 2)], "lr": [(1, 1), (9, 2)]}
    assert (board.last["loss"], board.ranges["loss"]) == (2, [2, 2])


def test_a_metric_for_each_class_leaves_a_curve_for_what_comes_after():
    curves = curves_of({f"class_{number}": 1 for number in range(100)}, {"val_acc": 0.9})

    assert "val_acc" in curves.points


def test_the_largest_summary_is_small():
    names = [f"{chr(97 + number % 26) * 150}{number}" for number in range(999)]
    rows = [dict.fromkeys(names[MOST_CURVES:], "x" * 900)]
    for step in range(MOST_POINTS):
        rows.append({"step": 10**5 + step, **dict.fromkeys(names[:MOST_CURVES], 1 / (step + 7))})

    values, curves = board_of(*rows).summary()

    assert len(curves["points"]) == MOST_CURVES
    assert curves["points"].keys() <= values.keys()
    assert len(json.dumps([values, curves], separators=(",", ":"))) < 150_000


VALUES = st.none() | st.floats(allow_nan=False, allow_infinity=False) | st.integers() | st.text()
ROWS = st.dictionaries(st.sampled_from(["step", "epoch", "batch", "y", "__type"]), VALUES)


@given(st.lists(st.tuples(st.sampled_from([FILE, PRINTED, "events", START]), ROWS), max_size=12))
def test_any_rows_give_curves_that_run_forward_and_are_strict_json(rows):
    values, curves = json.loads(json.dumps(board_of(*rows).summary(), allow_nan=False))

    assert "__type" not in values
    for curve in msgspec.convert(curves, Curves).points.values():
        assert [x for x, _ in curve] == sorted({x for x, _ in curve})


@pytest.mark.parametrize(
    "line", ['[["y", "step", false, [], [[1, NaN]]]]', '[["y"]]', "[1]", '"x"', "[" * 9999]
)
def test_a_line_that_only_looks_like_ours_adds_no_point(line):
    (curves := Curves()).add(line)

    assert curves.points == {}
