"""Fits a small network, and leaves resuming to BackupAndRestore."""

import argparse
import os

import keras
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
args = parser.parse_args()

keras.utils.set_random_seed(0)
x = np.random.normal(size=(64, 8))
y = np.sin(x).sum(1)
layers = [keras.Input((8,)), keras.layers.Dense(128, "relu"), keras.layers.Dense(1)]
model = keras.Sequential(layers)
model.compile("adam", "mse")

backup = keras.callbacks.BackupAndRestore("backup")
model.fit(x, y, epochs=args.epochs, shuffle=False, callbacks=[backup])
os.makedirs("model", exist_ok=True)
model.save("model/model.keras")
