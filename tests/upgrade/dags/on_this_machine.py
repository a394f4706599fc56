from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, TaskGroup, task

from airflow_mltrain import (
    K8sTrainingJob,
    ProvisionPool,
    ScaleToZero,
    StageData,
    SubmitBatchTask,
    VertexTrainingJob,
    WaitForTask,
    best_trial,
)

WITNESS = ["python", "witness.py"]
DEFAULTS = {
    "conn_id": "local",
    "code": "trainers/witness",
    "poll_interval": 0.2,
    "max_runtime": timedelta(minutes=10),
    "owner": "research",
    # Meant for other operators.
    "pod_template_file": "/etc/pods/missing.yaml",
    "mlflow_conn_id": "missing",
}


class TeamJob(K8sTrainingJob):
    template_fields = ("experiment",)

    def __init__(self, *, experiment, **kwargs):
        super().__init__(command=[*WITNESS, "subclass", experiment], **kwargs)
        self.experiment = experiment


with DAG("on_this_machine", default_args=DEFAULTS, params={"place": "/srv/ml", "epochs": 3}):
    data = StageData(
        task_id="stage",
        source="data/points",
        destination="{{ params.place }}/points",
        include="*.csv",
    )
    pool = ProvisionPool(task_id="pool", max_nodes=2)
    submit = SubmitBatchTask(
        task_id="submit",
        compute=pool.output,
        command=(*WITNESS, "templates", "--epochs", "{{ params.epochs }}", 0.5, Path("a/b"), ""),
        env={"SEE_CODE": 1, "SEE_TASK": "{{ ti.task_id }}", "SEE_SPACE": " a\n", "SEE_NONE": ""},
        inputs={"Data_1": "{{ params.place }}/points"},
        requirements="data/requirements.txt",
        nodes="{{ params.epochs - 2 }}",
        labels={"team": "vision"},
        wait="False",
    )
    first = WaitForTask(task_id="wait", job=submit.output)
    data >> submit >> first >> ScaleToZero(task_id="down", compute=pool.output)

    K8sTrainingJob(
        task_id="dollars",
        command=[
            "helpers/start.sh",
            *("dollars", "$HOME", "$(HOME)", "$$", "^a$", "--out=$OUT/model", "${#list}"),
            *("${MLTRAIN_OUTPUT_DIR}", "in$MLTRAIN_OUTPUT_DIR", "$MLTRAIN_OUTPUT_DIR.bak"),
            *("--data", "$MLTRAIN_INPUT_NOT_GIVEN"),
        ],
        env={"SEE_DOLLAR": "$MLTRAIN_OUTPUT_DIR"},
        inputs={"earlier": first.output},
        image="ignored/here:1",
    )
    K8sTrainingJob(
        task_id="shell_text",
        # Neither the failed line nor the failed start of the pipe fails it.
        command='false\nfalse | cat; python witness.py shell_text "$MLTRAIN_ATTEMPT" $(cat made)',
        setup="echo by setup > made",
        output_uri="{{ params.place }}/own/output",
        checkpoint_uri="{{ params.place }}/own/checkpoints",
    )
    K8sTrainingJob(task_id="no_model", code=None, command=["bash", "-c", "echo 'saw<no_model>'"])
    K8sTrainingJob(
        task_id="bare",
        launcher=False,
        code=None,
        command=["printf", "saw<bare %s>\\n", "$MLTRAIN_OUTPUT_DIR"],
    )
    K8sTrainingJob(task_id="fails", command="exit 3")
    with TaskGroup("Group_1"):
        TeamJob(task_id="Trial.v2", experiment="{{ dag.dag_id }}")
    VertexTrainingJob(task_id="module", python_module="witness", args=["module", 3], nodes=2)

    @task
    def settings():
        return [{"SEE_SCORE": 0.25}, {"SEE_SCORE": 0.5}]

    @task
    def pick(results):
        return best_trial(results, "score")["map_index"]

    trials = SubmitBatchTask.partial(
        task_id="trial",
        compute="laptop",
        command=[*WITNESS, "trial", "{{ ti.map_index }}"],
        output_uri="{{ params.place }}/trials",
    ).expand(env=settings())
    pick(trials.output)
