"""What a promotion stores. Users' own programs read these files."""

from airflow_mltrain.model.formats import Format, Json


class Version(Format, frozen=True, kw_only=True):
    """`versions/ID.json`. It is written once the folder `versions/ID` is whole."""

    id: str
    metrics: dict[str, float] = {}
    hyperparameters: Json = {}
    dag_id: str = ""
    run_id: str = ""
    """Of the run that first offered it."""
    mlflow_run_id: str | None = None


class Current(Version, frozen=True, kw_only=True):
    """`current.json`: the version in use, and how it came to be that."""

    uri: str = ""
    number: int = 0
    """How many promotions there have been."""
    previous: str | None = None
    order: str = ""
    """The logical date of the latest run that stood for it, as text that sorts."""
    promoted_at: float = 0
    promoted_by: str = ""
    """The task, whose retry must still announce it."""
    is_forced: bool = False
    withdrawn: list[str] = []
    """The versions that `force` has displaced. Only `force` brings one back."""


class Promotion(Format, frozen=True, kw_only=True):
    """What `PromoteModel` returns, and puts on its asset events."""

    id: str
    uri: str
    previous: str | None
    metrics: dict[str, float]
    mlflow_version: str | None = None
