"""Runs that share a place, and items that share a key."""

from airflow.sdk import DAG

from airflow_mltrain import K8sTrainingJob, StageData

with DAG("one_destination", params={"folder": "", "day": ""}, default_args={"conn_id": "local"}):
    # One is mapped and one is not, and the training does not take its URL from either.
    place = "{{ params.folder }}/staged"
    stages = [
        StageData(task_id="labels", source="{{ params.folder }}/labels", destination=f"{place}/y"),
        StageData.partial(
            task_id="rows", source="{{ params.folder }}/lake", include="{{ params.day }}"
        ).expand(destination=[f"{place}/a", f"{place}/b"]),
    ]
    stages >> K8sTrainingJob(
        task_id="train",
        command='cd "$MLTRAIN_INPUT_DATA" && echo "has" $(find . -type f ! -name ".*" | sort)',
        inputs={"data": place},
        poll_interval=1,
    )

with DAG("one_key_twice"):
    K8sTrainingJob.partial(
        task_id="train", conn_id="local", command="true", map_key="{{ task.env.STORE }}"
    ).expand(env=[{"STORE": "berlin"}, {"STORE": "lyon"}, {"STORE": "berlin"}])
