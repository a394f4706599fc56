"""Saves only when it gets SIGTERM, and takes longer for that than torchrun waits by default."""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

import torch

SECONDS_TO_SAVE = 35

parser = argparse.ArgumentParser()
parser.add_argument("--resume")
parser.add_argument("--ready", help="A file to make once SIGTERM would be handled.")
args = parser.parse_args()


def save_and_exit(*_):
    os.makedirs("checkpoints", exist_ok=True)
    with open("checkpoints/last.pt", "wb") as file:
        time.sleep(SECONDS_TO_SAVE)
        torch.save({"step": 7}, file)
    sys.exit()


if not args.resume:
    signal.signal(signal.SIGTERM, save_and_exit)
    Path(args.ready).touch()
    time.sleep(120)

os.makedirs("model", exist_ok=True)
Path("model/resumed_at").write_text(str(torch.load(args.resume)["step"] if args.resume else 0))
