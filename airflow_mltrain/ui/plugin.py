"""The Airflow plugin. Every worker loads this module, so it imports next to nothing."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote

if TYPE_CHECKING:
    from airflow.plugins_manager import AirflowPlugin
else:
    try:
        from airflow.sdk.plugins_manager import AirflowPlugin
    except ImportError:  # Airflow 3.1
        from airflow.plugins_manager import AirflowPlugin


def _icon(colour: str) -> str:
    return "data:image/svg+xml," + quote(
        f"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 24 24' fill='none' stroke='{colour}'"
        " stroke-width='2' stroke-linecap='round' stroke-linejoin='round'>"
        "<path d='M3 3v18h18M7 17c2-7 5-10 14-11'/></svg>"
    )


# The light icon is a middle tone, since the side bar turns dark behind the page that is open.
_LOOK = {"name": "Training", "icon": _icon("#5f93e0"), "icon_dark_mode": _icon("#d5dbe6")}


class TrainingPlugin(AirflowPlugin):
    name = "mltrain"

    # The addresses are relative, so the browser puts the path of `[api] base_url` before them.
    external_views: ClassVar[list[dict[str, Any]]] = [  # type: ignore[misc]
        {
            **_LOOK,
            "destination": "nav",
            "nav_top_level": True,
            "url_route": "training",
            "href": "mltrain/",
        },
        {
            **_LOOK,
            "destination": "dag_run",
            "url_route": "training-jobs",
            "href": "mltrain/?tab&dag_id={DAG_ID}&run_id={RUN_ID}",
        },
    ]

    @cached_property
    def fastapi_apps(self) -> list[dict[str, Any]]:  # type: ignore[override]
        """Only the API server asks for this."""
        from .app import app

        return [{"name": "Training", "url_prefix": "/mltrain", "app": app}]
