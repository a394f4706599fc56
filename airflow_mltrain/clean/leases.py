"""Which of the leases that have ended may go."""

from airflow_mltrain.backends.base import EndedLease
from airflow_mltrain.model import clock
from airflow_mltrain.model.status import State, latest_by_key

from .survey import Survey, Terms
from .tasks import LONGEST_WAIT


def why_kept(lease: EndedLease, terms: Terms, survey: Survey) -> str | None:
    """A retry learns from the service what its task's earlier jobs did, and have used."""
    if why := lease.obstacle or terms.why_not_ours(lease.deployment):
        return why
    until = lease.ended + LONGEST_WAIT
    for key, last in latest_by_key(lease.jobs).items():
        generation, task = last.job.identity.generation, survey.tasks.get(key)
        if task:
            may_go_on = not task.has_ended
        else:
            may_go_on = generation.has_retries_left and last.state is not State.SUCCEEDED
        if may_go_on and clock.now() < until:
            return f"Its task {key} may be waiting for a retry. It stays until {clock.show(until)}."
    return None
