from airflow.sdk import DAG

from airflow_mltrain import K8sTrainingJob

DEFAULTS = {
    "image": "python:3.12-slim",
    "cpus": "100m",
    "cpu_limit": 2,
    "memory": "128Mi",
    "memory_limit": "1Gi",
    "security_context": {"runAsUser": 1000, "readOnlyRootFilesystem": True},
    "poll_interval": 0.2,
    # Meant for other operators.
    "spot": True,
    "pod_template_file": "/etc/pods/missing.yaml",
}
FILES = "/mltrain/files"


def main_container(**fields):
    return {"spec": {"template": {"spec": {"containers": [{"name": "main", **fields}]}}}}


with DAG("on_kubernetes", default_args=DEFAULTS, params={"place": "pvc://shared/runs"}):
    K8sTrainingJob(
        task_id="wrapped",
        code="trainers/witness/witness.py",
        command=["python", "witness.py", "wrapped", "$(HOME)", "$$"],
        env={"SEE_CODE": "$(HOME)"},
        storage="{{ params.place }}",
        overrides=main_container(
            command=["env", "SEE_BY=env", "python3", f"{FILES}/launcher.pyz", f"{FILES}/plan.json"],
            env=[{"name": "SEE_OVERRIDE", "value": "yes"}],
        ),
    )
    K8sTrainingJob(
        task_id="entrypoint",
        ports=[80],
        overrides=main_container(args=["-c", "print('saw<entrypoint>')"]),
    )
    K8sTrainingJob(
        task_id="bare", launcher=False, command=["printf", "saw<bare %s>\\n", "$(HOSTNAME)$$"]
    )
    # All that fitted into one ConfigMap beside that release's launcher, with no bucket.
    K8sTrainingJob(task_id="largest", code="bulk/kubernetes", command='echo "saw<$(cksum noise)>"')
