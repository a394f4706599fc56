"""The current code goes on from the release's staging manifests."""

import pytest

from tests.support.tasks import TaskInstance
from tests.upgrade import current
from tests.upgrade.services import on

FILES = {"train.csv": b"1,2\n", "test.csv": b"3,4\n", "images/cat.png": b"cat"}


@pytest.mark.parametrize("service", [on("local"), on("azure_batch")], indirect=True)
def test_an_unchanged_stage_copies_nothing_and_still_knows_its_files(service, release, tmp_path):
    source, destination = tmp_path / "source", service.new_url()
    for name, content in FILES.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content)
    task = {"operator": "StageData", "task_id": "stage", "source": str(source)}
    task["destination"] = destination
    assert release.run(TaskInstance(), task) == destination
    before = service.write_stamps(destination)

    assert current.run(TaskInstance(), task) == destination
    after = service.write_stamps(destination)
    assert [after[name] for name in FILES] == [before[name] for name in FILES]

    # Only the manifest tells that this file is the stage's to delete.
    (source / "test.csv").unlink()
    current.run(TaskInstance(), task)
    assert service.files(destination).keys() & FILES.keys() == FILES.keys() - {"test.csv"}
