import re
from datetime import UTC, datetime

import pendulum
import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_mltrain.model.naming import Generation, History, JobIdentity, TaskRef

ids = st.text(min_size=1, max_size=250)
tasks = st.builds(TaskRef, ids, ids, ids, ids, st.integers(-1, 10**6))


@given(tasks, st.integers(1, 10**6))
def test_any_ids_give_a_legal_name_and_labels(task, sequence):
    generation = Generation(1_798_000_000_000_000, 999, 9999, 999, 9999)
    identity = JobIdentity(task.key, sequence, generation, "d" * 16, History(99, 10**8, 99, 10**8))

    assert re.fullmatch(r"[a-z][a-z0-9-]{0,50}[0-9]", identity.name)
    assert all(re.fullmatch(r"[a-z0-9-]{1,63}", value) for value in identity.to_labels().values())
    assert JobIdentity.from_labels(identity.to_labels()) == identity
    assert JobIdentity.read(identity.name, identity.to_labels()) == identity
    bare = JobIdentity.read(identity.name, {})
    assert (bare.key, bare.sequence, bool(bare.unreadable)) == (task.key, sequence, True)


def test_ids_that_read_alike_give_distinct_names():
    alike = [
        TaskRef("prod", "a.b", "run", "c"),
        TaskRef("prod", "a", "run", "b.c"),
        TaskRef("prod", "A_b", "run", "c"),
        TaskRef("prod", "a.b", "run", "c", 0),
        TaskRef("test", "a.b", "run", "c"),
        TaskRef("prod", "模型", "run", "訓練"),
        TaskRef("prod", "模型", "run", "評価"),
        TaskRef("prod", "x" * 249 + "1", "run", "c"),
        TaskRef("prod", "x" * 249 + "2", "run", "c"),
    ]

    assert len({task.key for task in alike}) == len(alike)


def tried(try_number, max_tries, retries, run_started=1, clear_number=0):
    return Generation(run_started, clear_number, max_tries, retries, try_number)


@pytest.mark.parametrize(
    ("earlier", "later", "was_cleared"),
    [
        pytest.param(tried(1, 2, 2), tried(2, 2, 2), False, id="retry"),
        pytest.param(tried(1, 2, 2), tried(2, 2, 5), False, id="retry after retries was raised"),
        pytest.param(tried(1, 2, 2), tried(2, 2, 0), False, id="retry after retries was lowered"),
        pytest.param(tried(1, 2, 2), tried(2, 3, 2), True, id="clear"),
        pytest.param(tried(1, 0, 0), tried(2, 1, 0), True, id="clear with no retries"),
        pytest.param(
            tried(1, 2, 2), tried(2, 2, 1, run_started=2), True, id="clear that keeps max_tries"
        ),
        pytest.param(
            tried(1, 2, 2), tried(2, 2, 1, clear_number=1), True, id="the same, by the run's count"
        ),
        pytest.param(tried(3, 2, 2), tried(1, 2, 2, run_started=2), True, id="run made again"),
    ],
)
def test_a_clear_is_told_from_a_retry(earlier, later, was_cleared):
    assert earlier.precedes(later) == was_cleared
    assert not later.precedes(earlier)


@given(st.datetimes(datetime(2000, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC)))
def test_a_generation_keeps_the_runs_start_to_the_microsecond(started):
    assert Generation.of(pendulum.instance(started)) == Generation.of(started)
    assert Generation.of(started).token == f"{started:%Y%m%d-%H%M%S-%f}-0-0"
