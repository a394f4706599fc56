"""The `[mltrain]` section of Airflow's configuration."""

from pathlib import Path
from typing import Any, NamedTuple

SECTION = "mltrain"


class Setting(NamedTuple):
    default: str
    description: str


SETTINGS = {
    "deployment": Setting(
        "",
        "A name for this Airflow. Two that share a cloud account need different ones, or they "
        "take each other's jobs for their own. Defaults to `[api] base_url`.",
    ),
    "storage": Setting("", "Where a task keeps its code, log, checkpoints and output by default."),
    "storage_conn_id": Setting(
        "", "The connection for buckets of its own cloud, where a task names none."
    ),
    "local_root": Setting(
        "",
        "Where `conn_id='local'` keeps its state and files. Defaults to `$AIRFLOW_HOME/mltrain`.",
    ),
    "azure_prices_url": Setting(
        "https://prices.azure.com/api/retail/prices",
        "Azure's Retail Prices API, or a proxy for it. `off` looks up no prices.",
    ),
    "kubernetes_rclone_image": Setting(
        "rclone/rclone:1.73.3",
        "The image from which a pod copies `/usr/local/bin/rclone`, to reach a bucket.",
    ),
    "pod_mutation_hook": Setting(
        "",
        "`True` applies Airflow's cluster policy of this name to training pods, and `False` does "
        "not. While this is unset and there is such a policy, each Kubernetes task warns.",
    ),
    "installer": Setting(
        "",
        "What installs `requirements` on a node: `uv` or `pip`. By default, uv for `Train` and pip "
        "for the other operators.",
    ),
    "max_log_size": Setting(
        "20Mi", "How much of a training's log goes into the task's log. Storage holds all of it."
    ),
}


def airflow_option(section: str, name: str) -> str:
    """Read any of Airflow's options. One that is not set is empty."""
    import airflow.sdk

    conf: Any = getattr(airflow.sdk, "conf", None)
    if conf is None:  # Airflow 3.1
        from airflow.configuration import conf
    return str(conf.get(section, name, fallback="") or "")


def airflow_flag(section: str, name: str) -> bool:
    return airflow_option(section, name).strip().lower() in ("true", "t", "1")


def get(name: str) -> str:
    return airflow_option(SECTION, name) or SETTINGS[name].default


def deployment() -> str:
    return get("deployment") or airflow_option("api", "base_url").rstrip("/") or "airflow"


def local_root() -> Path:
    from airflow.configuration import AIRFLOW_HOME

    return Path(get("local_root") or Path(AIRFLOW_HOME, "mltrain")).expanduser().absolute()
