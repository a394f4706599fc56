"""A node cuts a termination message off at its container's share of 12 KiB."""

from dataclasses import replace

from airflow_mltrain.backends.kubernetes.termination import read_report
from airflow_mltrain.launcher.protocol.report import Report
from tests.standins.kubernetes.images import PYTHON_IMAGE

REPORT = Report(
    job="train-1",
    generation="g1",
    succeeded=True,
    output_uri="pvc://claim/output",
    metrics={"loss": 0.125, "by_class": {"a": 1, "b": [2, "x"]}, "note": 'so, "far, ', "step": 900},
    attempts=2,
    run_seconds=61.5,
    log_tail='{"a": 1}, "log_tail": é\n' * 5,
)


def test_a_report_that_is_cut_anywhere_says_nothing_untrue():
    text = REPORT.to_json()
    reports = [read_report(text[:end]) for end in range(len(text))]

    assert all(reports[text.index('"metrics"') :])
    assert reports[-1] == replace(REPORT, log_tail="")
    for report in filter(None, reports):
        assert report.metrics.items() <= REPORT.metrics.items()
        assert report.metrics_are_cut or report.metrics == REPORT.metrics
        assert replace(report, metrics=REPORT.metrics, metrics_are_cut=False) == reports[-1]


def test_a_pod_of_many_containers_still_gives_its_result(training):
    container = {
        "image": PYTHON_IMAGE,
        "command": ["true"],
        "resources": {"limits": {"cpu": "10m", "memory": "16Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {"initContainers": [{**container, "name": f"init-{index}"} for index in range(3)]}

    result = training.run(
        "report(loss=1, **{f'accuracy_of_class_{n}': 0.5 for n in range(120)})",
        overrides={"spec": {"template": {"spec": pod}}},
    )

    [main] = training.cluster.api.list("pods")[0]["status"]["containerStatuses"]
    assert len(main["state"]["terminated"]["message"]) == 3072
    assert result["metrics"]["loss"] == 1
    assert 50 < len(result["metrics"]) < 121
