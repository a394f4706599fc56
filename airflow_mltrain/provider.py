"""Registers the package with Airflow.

The UI has an entry point of its own in pyproject.toml: Airflow loads the plugins that a provider
lists only if `[core] lazy_discover_providers` is off.
"""

from importlib.metadata import version
from typing import Any

from airflow_mltrain.config.settings import SECTION, SETTINGS


def get_provider_info() -> dict[str, Any]:
    options = {
        name: {
            "description": setting.description,
            "version_added": None,
            "type": "string",
            "example": None,
            "default": setting.default,
        }
        for name, setting in SETTINGS.items()
    }
    return {
        "package-name": "airflow-mltrain",
        "name": "ML training",
        "description": "Train models on Azure Batch, Kubernetes, Vertex AI or a laptop.",
        "versions": [version("airflow-mltrain")],
        "config": {SECTION: {"description": "Settings of airflow-mltrain.", "options": options}},
        "extra-links": [
            f"airflow_mltrain.operators.links.{name}Link"
            for name in ("Console", "Output", "Training")
        ],
        "task-decorators": [
            {"name": "train", "class-name": "airflow_mltrain.operators.decorator.train_task"}
        ],
        "triggers": [
            {"integration-name": "ML training", "python-modules": ["airflow_mltrain.triggers"]}
        ],
    }
