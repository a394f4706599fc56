"""`metric_patterns`: from the argument to the result."""

import os
import threading
import time

import pytest

from airflow_mltrain import K8sTrainingJob
from airflow_mltrain.launcher.log.redaction import Redactor
from airflow_mltrain.launcher.log.stream import Log
from airflow_mltrain.launcher.metrics.patterns import Patterns
from airflow_mltrain.model.errors import BadArgument

LOSS = {"loss": r"loss[:=] ?(\S+)"}


@pytest.fixture(scope="module")
def patterns():
    patterns = Patterns({**LOSS, "step": r"^\[(\d+)\]"})
    yield patterns
    patterns.close()


@pytest.mark.parametrize("make", [K8sTrainingJob, K8sTrainingJob.partial], ids=["task", "partial"])
@pytest.mark.parametrize(
    ("value", "says"),
    [
        ({"loss": "loss: (\\d+"}, r"metric_patterns\['loss'\].*does not compile"),
        ({"loss": "(a){99999999999999999999}"}, "does not compile"),
        ({"loss": "loss"}, "has 0 groups"),
        ({"loss": r"(\d+(\.\d+)?)"}, r"has 2 groups.*\(\?:"),
        ({"loss": "\bloss (.*)"}, "raw string"),
        ({"loss": 1}, "is not text"),
        ({"": "(.)"}, "cannot name a metric"),
        ({str(number): "(.)" for number in range(101)}, "more than 100"),
        (["loss (.*)"], "dict"),
    ],
)
def test_a_bad_pattern_is_refused_when_the_dag_is_parsed(make, value, says):
    with pytest.raises(BadArgument, match=says):
        make(task_id="train", image="python", command=["true"], metric_patterns=value)


@pytest.mark.parametrize(
    ("output", "rows"),
    [
        (["[3]\tloss:0.5\n", "nothing\n"], [{"step": 3, "loss": 0.5}]),
        (["lo", "ss: 0.2", "5\r", "\n"], [{"loss": 0.25}]),
        (["\x1b[1mloss:\x1b[0m \x1b[32m1e-3\x1b[0m\n"], [{"loss": 0.001}]),
        (["loss: 1 - val_loss: 2\n"], [{"loss": 1}]),
        (["loss: '0.5',\nloss=97%\nloss=-.5]\n"], [{"loss": 0.5}, {"loss": 97}, {"loss": -0.5}]),
        (["\r1% loss=3\r2% loss=3\r3% loss=2\x08\x08\r3% loss=2\n"], [{"loss": 3}, {"loss": 2}]),
        (["loss: 1\r\nloss: 1\r\n"], [{"loss": 1}, {"loss": 1}]),
        (["loss: 1,234\nloss: high\n"], []),
        (["x" * 200_000, " loss: 5\nloss: 6\n"], [{"loss": 6}]),
    ],
)
def test_what_is_printed_gives_these_rows(patterns, output, rows):
    found = []
    for text in output:
        patterns.hear(text.encode())
        found += [row for batch in patterns.read() for row in batch]

    assert found == rows


def test_output_that_comes_too_fast_is_passed_over_and_said_so():
    patterns = Patterns(LOSS)

    for _ in range(20):
        patterns.hear(b"x" * 2**20)

    assert "could not keep up" in patterns.problems(None)[0]


def test_a_listener_hears_nothing_that_was_printed_before_it_came(capfd):
    log, is_busy, heard = Log(Redactor()), threading.Event(), []
    log.listen(lambda _: (is_busy.set(), time.sleep(0.05)))
    os.write(log.pipe, b"pip\n")
    is_busy.wait()
    os.write(log.pipe, b"setup\n")

    log.listen(heard.append)
    os.write(log.pipe, b"command\n")
    log.drain()

    assert heard == [b"command\n"]


def test_only_the_commands_own_output_is_metrics(task):
    trainer = "sys.stdout.write('loss: 2\\nacc: high\\nloss: 1')"
    given = {**LOSS, "acc": r"acc: (\S+)", "f1": r"f1: (\S+)"}

    run = task.run(trainer, metric_patterns=given, setup=["seq -f 'loss: %g' 50 50000"]).succeeds()

    assert (run.report.metrics, run.report.metric_ranges) == ({"loss": 1}, {"loss": [1, 2]})
    assert sorted(run.report.warnings) == [
        "metric_patterns['acc'] took 'high' from a line, which is not a number.",
        "metric_patterns['f1'] matched no line of the output.",
    ]


def test_a_pattern_that_backtracks_costs_only_its_own_values(task):
    trainer = "for n in range(9000): print('a' * 60 + '!'); print('loss:', n)"

    run = task.run(trainer, metric_patterns={"bad": r"^(?:a+)+(\d)$", **LOSS}).succeeds()

    assert run.report.metrics == {"loss": 8999}
    assert [each.split(",")[0] for each in run.report.warnings] == [
        "metric_patterns['bad'] backtracks"
    ]
