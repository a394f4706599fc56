"""Hours of looking for a GPU must not fill a namespace's quota of Jobs."""

from dataclasses import replace

from airflow_mltrain.lifecycle.submit import submit_or_attach
from tests.kubernetes_job.test_gpu_types import spec_of
from tests.support.servers import eventually


def test_the_job_of_a_turn_that_gave_way_goes_when_the_next_is_sent(training):
    spec = replace(spec_of(gpu_type="H100"), has_gate=True)
    first = submit_or_attach(spec).job
    training.backend.cancel(first)
    training.final_status(first)

    second = submit_or_attach(spec).job

    def names():
        return [each["metadata"]["name"] for each in training.cluster.api.list("jobs")]

    eventually(lambda: names() == [second.id], what="the first Job to go")
