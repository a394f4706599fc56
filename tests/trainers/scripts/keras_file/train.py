"""Fits a small network. One file, overwritten at each epoch, is its checkpoint and its model."""

import argparse
import os

import keras
import numpy as np

BATCHES = 2

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
parser.add_argument("--resume")
args = parser.parse_args()

keras.utils.set_random_seed(0)
x = np.random.normal(size=(32 * BATCHES, 8))
y = np.sin(x).sum(1)
if args.resume:
    model = keras.saving.load_model(args.resume)
else:
    layers = [keras.Input((8,)), keras.layers.Dense(128, "relu"), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile("adam", "mse")

os.makedirs("run", exist_ok=True)
callbacks = [
    keras.callbacks.ModelCheckpoint("run/model.keras"),
    keras.callbacks.CSVLogger("run/history.csv", append=True),
]
done = int(model.optimizer.iterations.numpy()) // BATCHES
model.fit(x, y, initial_epoch=done, epochs=args.epochs, shuffle=False, callbacks=callbacks)
