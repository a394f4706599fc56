"""Trains a small neural network on handwritten digits. It knows nothing of Airflow."""

import argparse
import json
import os
from pathlib import Path

import joblib
import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

flags = argparse.ArgumentParser()
flags.add_argument("--epochs", type=int, default=os.environ.get("EPOCHS", "20"))
flags.add_argument("--learning_rate", type=float, default=os.environ.get("LEARNING_RATE", "0.005"))
given = flags.parse_args()
EPOCHS, LEARNING_RATE = given.epochs, given.learning_rate

rows = np.loadtxt(Path(os.environ["MLTRAIN_INPUT_DATA"], "train.csv"), delimiter=",", dtype=int)
training, validation = rows[:-200], rows[-200:]
scaler = MaxAbsScaler().fit(training[:, :-1])

checkpoint = Path(os.environ["MLTRAIN_CHECKPOINT_DIR"], "state.joblib")
if checkpoint.exists():
    done, network = joblib.load(checkpoint)
    print(f"resuming after epoch {done}")
else:
    done = 0
    network = MLPClassifier((128,), learning_rate_init=LEARNING_RATE, batch_size=32, random_state=0)
model = make_pipeline(scaler, network)

for epoch in range(done + 1, EPOCHS + 1):
    network.partial_fit(scaler.transform(training[:, :-1]), training[:, -1], classes=range(10))
    # Files that end in .tmp are never stored, so no snapshot holds half a checkpoint.
    joblib.dump((epoch, network), checkpoint.with_suffix(".tmp"))
    checkpoint.with_suffix(".tmp").replace(checkpoint)

    accuracy = model.score(validation[:, :-1], validation[:, -1])
    print(f"epoch {epoch}/{EPOCHS}  loss {network.loss_:.4f}  accuracy {accuracy:.3f}")
    with open(os.environ["MLTRAIN_METRICS_FILE"], "a") as metrics:
        print(
            json.dumps({"epoch": epoch, "loss": network.loss_, "accuracy": accuracy}), file=metrics
        )

joblib.dump(model, Path(os.environ["MLTRAIN_OUTPUT_DIR"], "model.joblib"))
