"""Real libraries, killed again and again in one task's chain of retries."""

import fcntl
import json
import os
from dataclasses import replace
from typing import NamedTuple

import pytest

from tests.support.servers import REPOSITORY
from tests.trainers import environment
from tests.trainers.cases import CASES, HUGGING_FACE
from tests.trainers.journal import broken_promises, oldest_loss, starts_in
from tests.trainers.killer import Killer
from tests.trainers.moments import ten_moments
from tests.trainers.node.reported import REPORTED

pytestmark = pytest.mark.timeout(2400)

MOST_KILLS = int(os.environ.get("MLTRAIN_KILLS", "10"))
SEED = os.environ.get("MLTRAIN_SEED", "0")
RUNS = [
    *((case, "local") for case in CASES),
    *((HUGGING_FACE, cloud) for cloud in ("azure_batch", "vertex", "kubernetes")),
]


class Trained(NamedTuple):
    starts: list
    weights: str
    """Their digest."""
    result: dict
    progress: dict


@pytest.mark.parametrize(
    ("case", "backend"), [pytest.param(*run, id=f"{run[0].name}-{run[1]}") for run in RUNS]
)
def test_kills_cost_neither_a_checkpoint_nor_the_model(case, backend, train, never_killed, request):
    expected_weights, expected_curves = never_killed(case)
    moments = ten_moments(f"{SEED} {case.name} {backend}", len(case.library.places))
    moments = moments[: min(case.kills, MOST_KILLS)]

    trained = train(case, request.getfixturevalue(f"{backend}_site"), moments)
    starts = trained.starts

    print(*map(describe, starts, [*moments, None]), sep="\n")
    assert list(broken_promises(starts)) == []
    assert trained.weights == expected_weights
    assert bool(expected_curves) == (case.name in REPORTED)
    assert_same_metrics(trained, expected_curves)
    # Without these, the promises would hold for want of anything to lose.
    assert [start.killed is not None for start in starts] == [True] * len(moments) + [False]
    assert starts[0].owed > 0
    assert starts[-1].resumed
    for start, moment in zip(starts, moments, strict=False):
        if moment.place is not None:
            assert start.half_written
            assert start.half_written not in [save.files for save in start.saves.values()]
    slowed = sum(each.is_inside_slow_save for each in moments)
    figures = f"{len(moments)} kills, {slowed} over 5 s into a save"
    figures += f", oldest save lost {oldest_loss(starts):.1f} s"
    request.node.user_properties.append(("figures", f"{case.name} on {backend}: {figures}"))


@pytest.mark.slow
def test_hugging_faces_state_alone_gives_the_curves_of_its_events(train, never_killed, local_site):
    quiet = {**HUGGING_FACE.hyperparameters, "report_to": "none"}
    moments = ten_moments(SEED, len(HUGGING_FACE.library.places))[:1]

    trained = train(replace(HUGGING_FACE, hyperparameters=quiet), local_site, moments)

    assert_same_metrics(trained, never_killed(HUGGING_FACE)[1])


def assert_same_metrics(trained, expected):
    """`expected` is what the framework gave in a run that was never killed."""
    curves = trained.progress["curves"]
    for name, points in expected.items():
        steps, values = zip(*points, strict=True)
        assert [x for x, _ in curves["points"][name]] == list(steps)
        assert [y for _, y in curves["points"][name]] == pytest.approx(values, rel=1e-5)
        assert curves["resumes"][name]
        assert trained.result["metrics"][name] == pytest.approx(values[-1], rel=1e-5)
        extremes = pytest.approx([min(values), max(values)], rel=1e-5)
        assert trained.result["metric_ranges"][name] == extremes
    assert not [name for name in curves["points"] if "/" in name or name == "hp_metric"]
    assert not [warning for warning in trained.result["warnings"] if "metric" in warning]


def describe(start, moment):
    steps = f"from {start.resumed.get(0)}, saved {max(start.saves, default=None)}"
    return f"{steps}, owed {start.owed}, killed at {moment}"


@pytest.fixture
def train(new_folder, tmp_path, request):
    """Runs a case's task to its end."""

    def run(case, site, moments=()):
        killer = Killer(new_folder(), moments, site.lose_node)
        arguments = case.arguments()
        program, *words = arguments.pop("command")
        command = request.getfixturevalue(program) if program == "torchrun" else [site.python]
        operator = site.harness.training(
            task_id="train",
            command=[*command, str(environment.NODE / "watch.py"), *words],
            inputs={"data": site.harness.put({"train.txt": (REPOSITORY / "LICENSE").read_bytes()})},
            env={
                **environment.variables(home=new_folder()),
                "TMPDIR": str(new_folder()),
                "WATCH_FOLDER": str(killer.folder),
                "WATCH_LIBRARY": case.name,
            },
            retries=len(moments),
            poll_interval=1,
            max_runtime="30m",
            **arguments,
        )
        result = killer.run(operator)
        model = site.harness.read(result["output_uri"], case.model)
        assert model, f"{case.model} is not in {result['output_uri']}."
        (tmp_path / case.model).write_bytes(model)
        weights = environment.digest_of_weights(tmp_path / case.model)
        progress = killer.instance.xcoms["mltrain_progress"]
        return Trained(starts_in(killer.journal), weights, result, progress)

    return run


@pytest.fixture
def never_killed(train, local_site, tmp_path_factory, worker_id):
    """Gives a case's weights and curves after one whole run, which the workers share."""
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent

    def outcome(case):
        with (shared / f"{case.name}.weights").open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not os.path.getsize(file.name):
                trained = train(case, local_site)
                json.dump([trained.weights, trained.starts[-1].reported], file)
            file.seek(0)
            return json.load(file)

    return outcome
