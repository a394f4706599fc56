"""Finds out before the training whether its work can be stored."""

from __future__ import annotations

import os

from ..checkpoints.snapshots import FOLDER
from ..failure import Failure
from ..node import Node
from ..protocol import paths
from ..stores import Store, StoreError, open_store


def try_uploads(node: Node) -> None:
    plan, places = node.plan, {}
    if node.records:
        places["storage"] = node.records.store
    if plan.output and plan.output != (
        plan.records and plan.records / paths.output(plan.generation)
    ):
        places["output_uri"] = open_store(plan.output, plan.rclone)
    if plan.checkpoints and plan.checkpoints_are_users:
        root = open_store(plan.checkpoints, plan.rclone)
        if (file := root.as_file()) and file.size:
            raise Failure(
                "storage",
                f"checkpoint_uri={plan.checkpoints.uri!r} is a file, and it must be a folder.",
                retryable=False,
                advice="Name a folder. To start from that file, pass it in inputs=.",
            )
        places["checkpoint_uri"] = root / FOLDER
    with open(sample := os.path.join(node.scratch.path, "probe"), "w") as sample_file:
        sample_file.write("airflow-mltrain tried whether it can write here. Delete this.\n")
    for argument, store in places.items():
        _try(argument, store, sample)


def _try(argument: str, store: Store, sample: str) -> None:
    try:
        store.try_upload(sample)
    except StoreError as error:
        message = f"Nothing can be stored in {argument}, so the command was not started. {error}"
        raise StoreError(message, retryable=error.retryable) from None
