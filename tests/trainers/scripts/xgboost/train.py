"""Boosts small trees, and goes on from the last model that it saved."""

import argparse
import os
from pathlib import Path

import numpy as np
import xgboost

parser = argparse.ArgumentParser()
parser.add_argument("--rounds", type=int)
args = parser.parse_args()

points = np.random.default_rng(0).normal(size=(256, 8))
data = xgboost.DMatrix(points, np.sin(points).sum(1))
params = {"max_depth": 2, "eta": 0.05}

os.makedirs("checkpoints", exist_ok=True)
saved = sorted(Path("checkpoints").glob("model_*.ubj"), key=lambda file: int(file.stem[6:]))
earlier = xgboost.Booster(model_file=saved[-1]) if saved else None
left = args.rounds - (earlier.num_boosted_rounds() if earlier else 0)
save = xgboost.callback.TrainingCheckPoint("checkpoints", interval=4)
evals = [(data, "train")]
model = xgboost.train(params, data, left, evals=evals, xgb_model=earlier, callbacks=[save])
os.makedirs("model", exist_ok=True)
model.save_model("model/model.json")
