"""`conn_id="local"`: jobs are processes on this machine, and all state is in files.

jobs/KEY/SEQUENCE/   request.json, state.json, the log, and a lock held while the job lives
work/KEY/            where the launchers of a task's jobs work, one job after the other
live/KEY.SEQUENCE    an index of the jobs that may be live
leases/ID/           lease.json, `ended`, and an index of its jobs
pools/NAME/          pool.json, and one lock for each slot
"""

from airflow_mltrain.backends.description import Description

DESCRIPTION = Description(
    title="This machine",
    backend=f"{__name__}.backend:LocalBackend",
    operators=("SubmitBatchTask",),
    target="airflow_mltrain.operators.local:LocalTarget",
    chooses_machines=True,
    storage_options=(),
    shares_our_disk=True,
    has_pools=True,
)
