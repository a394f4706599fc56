"""Runs the example's trainer as it is. Each of its first two starts stands still after a while."""

import itertools
import os
import runpy
import threading

from sklearn.neural_network import MLPClassifier

EPOCHS_OF_A_START = 6

fit, epochs = MLPClassifier.partial_fit, itertools.count()


def partial_fit(*arguments, **options):
    if next(epochs) == EPOCHS_OF_A_START and int(os.environ["MLTRAIN_ATTEMPT"]) < 3:
        print("standing still", flush=True)
        threading.Event().wait()
    return fit(*arguments, **options)


MLPClassifier.partial_fit = partial_fit
runpy.run_path("train.py")
