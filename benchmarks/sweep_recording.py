"""Trains the sweeps that `sweep.py` replays: `python -m benchmarks.sweep_recording`."""

import json
import warnings
from pathlib import Path

import numpy as np
from sklearn.neural_network import MLPClassifier

CURVES = Path(__file__).with_name("sweep_curves.json")
DIGITS = Path(__file__).parents[1] / "dags/data/digits"
SEEDS, TRIALS, EPOCHS = 5, 32, 50


def settings(seed):
    """A random search, over ranges as wide as those of a first sweep."""
    random = np.random.default_rng(seed)
    return [
        {
            "learning_rate_init": float(f"{10 ** random.uniform(-5, 0):.3g}"),
            "alpha": float(f"{10 ** random.uniform(-6, 1):.3g}"),
            "momentum": round(random.uniform(0, 0.99), 2),
            "hidden_layer_sizes": int(random.choice([16, 32, 64, 128])),
            "batch_size": int(random.choice([32, 64, 128, 256])),
        }
        for _ in range(TRIALS)
    ]


def main():
    warnings.simplefilter("ignore")  # Some trials diverge.
    train, test = (np.loadtxt(DIGITS / f"{n}.csv", delimiter=",") for n in ("train", "test"))

    def curve(chosen, seed):
        network = MLPClassifier(solver="sgd", random_state=seed, **chosen)
        for _ in range(EPOCHS):
            network.partial_fit(train[:, :-1] / 16, train[:, -1], classes=range(10))
            yield int((network.predict(test[:, :-1] / 16) == test[:, -1]).sum())

    right = [[list(curve(each, seed)) for each in settings(seed)] for seed in range(SEEDS)]
    recorded = {"held_out": len(test), "right_by_seed_trial_and_epoch": right}
    CURVES.write_text(json.dumps(recorded, separators=(",", ":")).replace("],[", "],\n[") + "\n")


if __name__ == "__main__":
    main()
