"""Promotions that race and are killed, while serving reads."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_mltrain.model.errors import BadArgument, Unavailable
from tests.fixtures.mlflow import pairs
from tests.promotion.models import Place, Skipped, files_of, promote
from tests.support import gateway as gateways
from tests.support.tasks import TaskInstance


def request(training, step, **arguments):
    arguments |= {"training": training, "metric": "accuracy"}
    return {"run_id": training["training_id"], "step": step, "arguments": arguments}


def race_and_retry(at_once, trainings, step, **arguments):
    """Give how each first ended, and how it did in the end. The first dies at `step`."""
    steps = [step, *((step + 3 * n) % 11 for n in range(1, len(trainings)))]
    first = at_once(*(request(*each, **arguments) for each in zip(trainings, steps, strict=True)))
    killed = [each for each, ending in zip(trainings, first, strict=True) if ending == "killed"]
    retries = iter(at_once(*(request(each, None, **arguments) for each in killed)))
    return first, [next(retries) if ending == "killed" else ending for ending in first]


@contextlib.contextmanager
def serving(place):
    """Gives the accuracy of each model that a reader has loaded, having found it whole."""
    loaded, is_over = [], threading.Event()

    def poll():
        while True:
            is_last = is_over.wait(0.002)
            if current := place.current():
                assert place.model(current["id"]) == files_of(current["id"])
                loaded.append(current["metrics"]["accuracy"])
            if is_last:
                return

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(poll)
        try:
            yield loaded
        finally:
            is_over.set()
            reader.result()


@pytest.mark.parametrize(
    "place",
    ["disk", *(pytest.param(it, marks=pytest.mark.slow) for it in ("s3", "azurite"))],
    indirect=True,
)
def test_a_reader_never_sees_half_a_model_and_the_best_ends_as_current(place, trained, at_once):
    for step in itertools.count():
        here, trainings = place.below(str(step)), [trained(it) for it in (0.9, 0.7, 0.8)]
        if step % 2:
            promote(trained(0.1), metric="accuracy", **here.arguments)

        with serving(here) as loaded:
            first, last = race_and_retry(at_once, trainings, step, **here.arguments)

        assert last[0] == "promoted"
        assert set(last) <= {"promoted", "skipped"}
        assert loaded == sorted(loaded)
        assert (loaded[-1], here.current()["id"]) == (0.9, trainings[0]["training_id"])
        assert len(here.versions()) == 3 + step % 2
        assert all(here.model(each) == files_of(each) for each in here.versions())
        if first[0] != "killed":
            break
    assert step > 12


@pytest.mark.parametrize("kind", ["s3", "azurite"])
@pytest.mark.parametrize("has_current", [False, True])
def test_a_worse_model_that_writes_last_does_not_win(
    kind, has_current, request, trained, tmp_path, monkeypatch
):
    place, best = Place(tmp_path, request.getfixturevalue(kind)), trained(0.9)
    if has_current:
        promote(trained(0.1), metric="accuracy", **place.arguments)

    def come_between(asked):
        if asked.method == "PUT" and asked.path.endswith("current.json"):
            promote(best, metric="accuracy", **place.arguments)

    with gateways.before(place.server, monkeypatch) as gateway:
        gateway.rule = come_between
        through = {"to": place.url, "storage_conn_id": gateway.server.conn_id}
        with pytest.raises(Skipped, match=r"accuracy is 0\.8, .* is 0\.9"):
            promote(trained(0.8), metric="accuracy", **through)

    assert place.current()["id"] == best["training_id"]


def test_a_server_that_ignores_conditions_is_refused(s3, trained, tmp_path, monkeypatch):
    place = Place(tmp_path, s3)

    def ignore(asked):
        if asked.method == "PUT" and asked.path.endswith(".json"):
            s3.client(asked.path.split("/")[1]).put(asked.path.split("/", 2)[2], asked.body)
            return gateways.Reply(200, {"etag": '"1"'})
        return None

    with gateways.before(s3, monkeypatch) as gateway:
        gateway.rule = ignore
        with pytest.raises(BadArgument, match="ignores conditions"):
            promote(trained(), to=place.url, storage_conn_id=gateway.server.conn_id)

    assert place.current() is None


def test_a_server_that_meets_no_condition_is_given_up(s3, trained, monkeypatch):
    def turn_down(asked):
        if asked.method == "PUT" and asked.path.endswith("current.json"):
            return gateways.error(412, "PreconditionFailed")
        return None

    with gateways.before(s3, monkeypatch) as gateway:
        gateway.rule = turn_down
        with pytest.raises(Unavailable, match="turned down 50 writes"):
            promote(trained(), to=s3.new_url(), storage_conn_id=gateway.server.conn_id)


def test_a_kill_between_registering_and_moving_the_alias_leaves_one_version(
    mlflow, trained, at_once
):
    training, to = trained(), {"name": mlflow.new_name(), "mlflow_conn_id": mlflow.conn_id}

    assert at_once(request(training, "model-versions/create", **to)) == ["killed"]
    assert "aliases" not in mlflow.get("registered-models/get", name=to["name"])["registered_model"]
    assert at_once(request(training, None, **to)) == ["promoted"]

    assert [each["version"] for each in mlflow.versions(to["name"])] == ["1"]
    assert mlflow.champion(to["name"])["version"] == "1"


@pytest.mark.slow
@pytest.mark.parametrize("with_folder", [False, True])
def test_the_best_of_killed_racers_ends_as_champion(with_folder, mlflow, disk, trained, at_once):
    for step in itertools.count():
        trainings, name = [trained(it) for it in (0.9, 0.7, 0.8)], mlflow.new_name()
        to = {"name": name, "mlflow_conn_id": mlflow.conn_id}
        to |= disk.below(name).arguments if with_folder else {}

        first, last = race_and_retry(at_once, trainings, step, **to)

        assert last[0] == "promoted"
        assert set(last) <= {"promoted", "skipped"}
        assert pairs(mlflow.champion(name), "tags")["mltrain.id"] == trainings[0]["training_id"]
        assert len(mlflow.versions(name)) == 3
        if first[0] != "killed":
            break
    assert step > 8


def test_a_worse_model_that_moves_the_alias_last_gives_it_back(mlflow, trained, monkeypatch):
    best, to = trained(0.9), {"name": mlflow.new_name(), "metric": "accuracy"}
    promote(trained(0.1), mlflow_conn_id=mlflow.conn_id, **to)
    waiting = [best]

    def come_between(asked):
        if asked.method == "POST" and asked.path.endswith("/alias") and waiting:
            promote(waiting.pop(), mlflow_conn_id=mlflow.conn_id, **to)

    with gateways.before(mlflow, monkeypatch) as gateway:
        gateway.rule = come_between
        with pytest.raises(Skipped, match="at the same time"):
            promote(trained(0.8), mlflow_conn_id=gateway.server.conn_id, **to)

    assert pairs(mlflow.champion(to["name"]), "tags")["mltrain.id"] == best["training_id"]


@pytest.mark.parametrize("step", range(3))
@pytest.mark.parametrize("accuracy", [0.8, 0.9], ids=["worse", "as-good"])
def test_a_winner_is_not_skipped_while_a_loser_holds_the_alias(
    accuracy, step, mlflow, trained, monkeypatch
):
    best, loser, its_task = trained(0.9), trained(accuracy), TaskInstance("loser")
    to = {"name": mlflow.new_name(), "metric": "accuracy"}
    promote(trained(0.1), mlflow_conn_id=mlflow.conn_id, **to)
    views, moves, steps = [], [], itertools.count()

    def note(asked):
        if asked.path.endswith("/alias"):
            (views if asked.method == "GET" else moves).append(asked.forward())

    def as_the_loser(asked):
        """It has read the alias before the winner moved it, and is cut off after its own move."""
        if len(moves) == 2:
            return gateways.Reply(403, {})
        note(asked)
        return views[0] if asked.method == "GET" and asked.path.endswith("/alias") else None

    def as_the_winner(asked):
        if moves and next(steps) == step:
            gateway.rule = as_the_loser
            with contextlib.suppress(Exception):
                promote(loser, its_task, **through)
            gateway.rule = lambda asked: None
        else:
            note(asked)

    with gateways.before(mlflow, monkeypatch) as gateway:
        gateway.rule, through = as_the_winner, {"mlflow_conn_id": gateway.server.conn_id, **to}
        assert promote(best, **through)["id"] == best["training_id"]
        assert len(moves) == 2
        with pytest.raises(Skipped):
            promote(loser, its_task, **through)

    assert pairs(mlflow.champion(to["name"]), "tags")["mltrain.id"] == best["training_id"]
