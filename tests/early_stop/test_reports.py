"""The launcher counts a metric's reports exactly, though its curve is thinned."""

import pytest

from airflow_mltrain.launcher.metrics.board import FILE, RESULTS, START, Board


def board_of(*rows):
    board = Board(counted="loss")
    for row in rows:
        board.add(*(row if isinstance(row, tuple) else (FILE, row)))
    return board


def steps(numbers, value):
    return [{"step": 10 * number, "loss": value(number)} for number in numbers]


def test_a_report_is_counted_though_the_curve_has_dropped_it():
    board = board_of(*steps(range(1, 3001), float))

    assert len(board.tracks["loss"].points) < 300
    assert board.reports.at([3, 729, 2187, 6561]) == [(3, 3), (729, 729), (2187, 2187)]


def test_steps_that_a_resume_repeats_count_once():
    before, after = steps(range(1, 8), float), steps(range(5, 10), lambda number: -number)

    board = board_of(*before, (START, {"time": 1}), *after)

    assert board.reports.at([3, 6, 9, 10]) == [(3, 3), (6, -6), (9, -9)]


@pytest.mark.parametrize("nan", [None, "nan", "-Infinity"])
def test_nan_is_a_report_and_other_text_and_a_summary_are_not(nan):
    rows = [{"loss": 1}, {"accuracy": 1}, {"loss": "n/a"}, {"loss": nan}, {"loss": 3}]

    assert board_of(*rows).reports.at([1, 2, 3, 4]) == [(1, 1), (2, None), (3, 3)]
    assert board_of((RESULTS, {"loss": 1})).reports is None
