"""A finished script's metrics, as TensorBoard's own reader or the framework gives them."""

import csv
from pathlib import Path


def _tensorboard(**tags):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    curves = {name: {} for name in tags}
    for file in sorted(Path().rglob("events.out.tfevents.*")):
        events = EventAccumulator(str(file)).Reload()
        for name, tag in tags.items():
            if tag in events.Tags()["scalars"]:
                curves[name].update({each.step: each.value for each in events.Scalars(tag)})
    return {name: sorted(curve.items()) for name, curve in curves.items()}


def _keras(_):
    with open("run/history.csv") as file:
        losses = {int(row["epoch"]): float(row["loss"]) for row in csv.DictReader(file)}
    return {"loss": sorted(losses.items())}


def _xgboost(script):
    model, data = script["model"], script["data"]
    rounds = range(model.num_boosted_rounds())
    said = [model[: number + 1].eval(data).rpartition(":")[2] for number in rounds]
    return {"rmse": [(number, round(float(said[number]), 5)) for number in rounds]}


REPORTED = {
    "hugging_face": lambda _: _tensorboard(
        loss="train/loss", grad_norm="train/grad_norm", learning_rate="train/learning_rate"
    ),
    "lightning": lambda _: _tensorboard(loss="loss"),
    "keras_file": _keras,
    "xgboost": _xgboost,
}
"""From the script's globals to its curves."""
