"""The most that the release took, found by asking it, still trains."""

import bisect
import hashlib
import random

import pytest

from tests.support.servers import eventually
from tests.support.tasks import TaskInstance
from tests.upgrade import current
from tests.upgrade.services import on

SEED = 6
CHECK = """
import hashlib, os
code = hashlib.sha256(open("bulk.bin", "rb").read()).hexdigest()
print("got", code, sum(len(text) for name, text in os.environ.items() if name[:5] == "BULK_"))
"""
_LONGEST_VARIABLE = 100_000


class Largest:
    """A task with the most code that the release takes, and then the most env beside that."""

    def __init__(self, release, task, folder, code_limit=2**20):
        self._task, self._file = {**task, "code": str(folder)}, folder / "bulk.bin"
        self._noise = random.Random(SEED).randbytes(code_limit)
        self.code_size = _most(code_limit, lambda size: release.accepts(self._with(size, 0)))
        self.env_size = _most(2**20, lambda size: release.accepts(self._with(self.code_size, size)))
        # A plan holds times, whose digits differ from one moment to the next.
        self.env_size -= 8
        self.task = self._with(self.code_size, self.env_size)
        self.line = f"got {hashlib.sha256(self._file.read_bytes()).hexdigest()} {self.env_size}"

    def _with(self, code_size, env_size):
        self._file.write_bytes(self._noise[:code_size])
        starts = range(0, env_size, _LONGEST_VARIABLE)
        env = {f"BULK_{at}": "x" * min(_LONGEST_VARIABLE, env_size - at) for at in starts}
        return {**self._task, "command": ["python3", "-c", CHECK], "env": env}


def _most(limit, is_taken):
    return bisect.bisect(range(limit), False, key=lambda size: not is_taken(size)) - 1


def digest(handle):
    return handle["job"]["identity"]["mltrain-digest"]


@pytest.mark.parametrize(
    ("service", "storage", "least_code", "least_env"),
    [
        on("kubernetes", {}, 890 * 2**10, 60_000),
        on("azure_batch", {"storage": None}, 255 * 2**10, 115_000),
        # Its code always goes through the bucket.
        on("vertex", {}, 0, 95_000),
    ],
    indirect=["service"],
)
def test_the_largest_code_and_env_still_train(
    service, release, tmp_path, task_log, storage, least_code, least_env
):
    folder = tmp_path / "code"
    folder.mkdir()
    largest = Largest(release, service.training(**storage), folder, 2**20 if least_code else 16)
    assert largest.code_size > least_code
    assert largest.env_size > least_env

    ours = current.run(instance := TaskInstance(), {**largest.task, "wait": False})
    assert current.run(instance, largest.task)["state"] == "succeeded"

    assert largest.line in task_log
    assert digest(ours) == digest(release.run(TaskInstance(), {**largest.task, "wait": False}))


@pytest.mark.parametrize("service", [on("kubernetes")], indirect=True)
class TestAJobThatMountsOneConfigMap:
    @pytest.fixture
    def largest(self, service, release, tmp_path):
        return Largest(release, service.training(), tmp_path)

    def die_halfway(self, service, release, task):
        service.cluster.proxy.drop_request("POST .*/configmaps")
        release.die_at_first_pause(instance := TaskInstance(), task)
        eventually(lambda: service.cluster.api.list("pods"))
        return instance

    def test_is_repaired_if_the_release_died_before_making_that(self, service, release, trainer):
        task = service.training(**trainer.arguments("(output / 'model').write_text('weights')"))
        instance = self.die_halfway(service, release, task)

        assert current.run(instance, task)["state"] == "succeeded"
        assert (service.job_count(), trainer.starts) == (1, 1)

    def test_gives_way_to_the_next_if_the_launcher_no_longer_fits_in(
        self, service, release, largest, task_log
    ):
        instance = self.die_halfway(service, release, largest.task)

        assert current.run(instance, largest.task)["attempts"] == 1
        assert (service.job_count(), task_log.count(largest.line)) == (2, 1)

    def test_keeps_its_place_in_the_queue_if_it_has_its_files(self, service, release, largest):
        task = {**largest.task, "queue_name": "gpus", "wait": False}
        handle = release.run(instance := TaskInstance(), task)

        assert current.run(instance, task)["job"]["id"] == handle["job"]["id"]
        assert (service.job_count(), service.cluster.proxy.count("PATCH")) == (1, 0)
