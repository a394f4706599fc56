"""These need GPUs, registries or networks that no test has, so only their requests are compared."""

from airflow.sdk import DAG

from airflow_mltrain import K8sTrainingJob, ProvisionPool, SubmitBatchTask, VertexTrainingJob

TRAIN = {"image": "my/trainer:1", "command": ["torchrun", "train.py"]}
PREBUILT = "us-docker.pkg.dev/vertex-ai/training/sklearn-cpu.1-6:latest"

with DAG("rendered_only", render_template_as_native_obj=True, params={"rates": [0.1, 0.01]}):
    K8sTrainingJob(
        task_id="kubernetes_gpus",
        **TRAIN,
        namespace="ml",
        nodes=2,
        gpus=8,
        disk="200Gi",
        code="s3://ml/code/v1",
        inputs={"images": "pvc://datasets/imagenet", "labels": "/data/labels"},
        storage="s3://ml/runs",
        secrets={"TOKEN": "variable:token", "KEY": "k8s:keys/wandb"},
        volumes=[{"mountPath": "/data", "readOnly": True, "nfs": {"server": "nas", "path": "/"}}],
        tolerations=[{"key": "spot", "operator": "Exists"}],
        node_selector={"pool": "a100"},
        image_pull_secrets=["registry"],
        queue_name="research",
        max_cost=100,
        price_per_hour=4,
        overrides="data/job.yaml",
    )
    K8sTrainingJob(
        task_id="kubernetes_native",
        image="my/trainer:1",
        command="{{ ['python', 'train.py'] + params.rates }}",
        env="{{ {'EPOCHS': 3} }}",
        device_class="gpu.example.com",
    )
    K8sTrainingJob.partial(task_id="kubernetes_mapped", image="my/trainer:1").expand_kwargs(
        [{"command": "python a.py", "gpus": 1}, {"env": {"MODE": "entrypoint"}}]
    )

    pool = ProvisionPool(
        task_id="pool",
        machine="Standard_NC24ads_A100_v4",
        spot=True,
        max_nodes=4,
        nodes_per_job=2,
        storage="abfs://ml/runs",
        mounts={"/mnt/data": "abfs://datasets"},
    )
    SubmitBatchTask(
        task_id="batch_gpus",
        **TRAIN,
        compute=pool.output,
        nodes=2,
        gpus=1,
        memory="64GB",
        inputs={"images": "/mnt/data/imagenet", "labels": "https://example.com/labels.csv"},
        overrides={"userIdentity": {"autoUser": {"elevationLevel": "nonadmin"}}},
    )
    SubmitBatchTask(task_id="batch_entrypoint", compute="theirs", image="my/trainer:1")

    VertexTrainingJob.partial(
        task_id="vertex_package",
        image=PREBUILT,
        package_uris="gs://ml/trainer-0.0.1.tar.gz",
        python_module="trainer.task",
        job_dir="gs://ml/census",
        scale_tier="CUSTOM",
        machine="standard_gpu",
        worker_count=2,
        parameter_server_count=1,
    ).expand(args=[["--rate", 0.1], ["--rate", 0.01]])
    VertexTrainingJob(
        task_id="vertex_bare_package",
        launcher=False,
        image=PREBUILT,
        package_uris=["gs://ml/trainer-0.0.1.tar.gz"],
        python_module="trainer.task",
        job_dir="gs://ml/census",
    )
    VertexTrainingJob(
        task_id="vertex_entrypoint",
        image="my/trainer:1",
        args=["--epochs", 3],
        gpus=1,
        gpu_type="L4",
        spot=True,
        overrides={"jobSpec": {"workerPoolSpecs": [{"diskSpec": {"bootDiskType": "pd-standard"}}]}},
    )
