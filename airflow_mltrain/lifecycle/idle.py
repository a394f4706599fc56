"""Says when a job's GPUs sat idle, and what that cost."""

from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.units import show_duration

# Every job starts and saves with idle GPUs.
_LEAST_SHARE = 0.25
_LEAST_SECONDS = 30.0


def idle_notices(report: Report | None, price: Price | None) -> list[str]:
    if report is None:
        return []
    idle, measured = report.gpu_idle_seconds, report.gpu_measured_seconds
    if idle < max(_LEAST_SECONDS, measured * _LEAST_SHARE):
        return []
    cost = f", which cost about {price.cost(idle):.3g}" if price else ""
    return [
        f"The GPUs sat idle for {idle / measured:.0%} of {show_duration(measured)} of node time"
        f"{cost}. The hardware curves show when. Usual causes are a script that runs on the CPU "
        "or on one GPU of several, slow data loading, and a long fetch or install."
    ]
