"""Fine-tunes a pretrained language model with Hugging Face's stock `Trainer`.

It runs on this machine as it is, on the CPU. The first run downloads the model, and installs
PyTorch and transformers if Airflow's environment lacks them. Kill the job, and the retry resumes
from its last checkpoint. For Kubernetes, change the connection and the storage.
"""

from datetime import timedelta

from airflow.sdk import DAG, Param

from airflow_mltrain import K8sTrainingJob, StageData

with DAG(
    "finetune_gpt2",
    doc_md=__doc__,
    tags=["mltrain"],
    params={
        "model": Param(
            "distilbert/distilgpt2",
            type="string",
            title="Model",
            description="A name on the Hugging Face Hub, or a folder on the node.",
        ),
        "steps": Param(30, type="integer", minimum=1, title="Steps"),
        "conn_id": Param(
            "local", type="string", title="Connection", description="Or a Kubernetes connection."
        ),
        "storage": Param("s3://mltrain", type="string", title="Storage"),
    },
    default_args={"conn_id": "{{ params.conn_id }}"},
) as dag:
    data = StageData(
        task_id="stage", source="data/forecasts", destination="{{ params.storage }}/forecasts"
    )
    K8sTrainingJob(
        task_id="finetune",
        image="pytorch/pytorch",
        code="trainers/finetune",
        requirements=["torch", "transformers", "accelerate"],
        command=[
            "python",
            "train.py",
            "--train_file=$MLTRAIN_INPUT_DATA/train.txt",
            "--output_dir=out",
            "--resume_from_checkpoint=$MLTRAIN_RESUME_FROM",
        ],
        hyperparameters={
            "model_name": "{{ params.model }}",
            "max_steps": "{{ params.steps }}",
            "learning_rate": 1e-4,
            "per_device_train_batch_size": 4,
            "eval_strategy": "steps",
            "logging_steps": 10,
            "save_steps": 10,
            "save_total_limit": 2,
        },
        inputs={"data": data.output},
        output_dir="out",
        checkpoint_dir="out",
        storage="{{ params.storage }}/runs",
        memory="4Gi",
        max_runtime="1h",
        retries=2,
        retry_delay=timedelta(seconds=10),
    )
