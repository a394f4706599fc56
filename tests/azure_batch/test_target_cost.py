"""A Batch target's own pool bills beyond its job."""

from airflow_mltrain import Train
from airflow_mltrain.targets import AzureBatch
from tests.support.tasks import TaskInstance


def test_the_result_and_the_page_have_one_cost(azure_batch, azurite, batch_storage):
    azurite.create_bucket(batch_storage.removeprefix("abfs://"))
    instance, own = TaskInstance(), {"storage": batch_storage, "poll_interval": 0.2}
    listed = [AzureBatch(price_per_hour=1234.567)]

    result = instance.run(Train(task_id="train", command=["true"], targets=listed, **own))

    shown = instance.xcoms["mltrain_progress"]
    assert (result["cost"], result["node_seconds"]) == (shown["cost"], shown["node_seconds"])
