"""Prints what it was given, and leaves a model and a score."""

import json
import os
import sys
from pathlib import Path


def read(path):
    if path.is_file():
        return path.read_text()
    return {str(each.relative_to(path)): read(each) for each in path.rglob("*") if each.is_file()}


name, *arguments = sys.argv[1:]
given = {key: value for key, value in os.environ.items() if key.startswith("SEE_")}
inputs = {key: value for key, value in os.environ.items() if key.startswith("MLTRAIN_INPUT_")}
saw = {
    "arguments": arguments,
    "env": given,
    "inputs": {key: read(Path(path)) for key, path in inputs.items()},
    "code": sorted(path for path in read(Path()) if "__pycache__" not in path)
    if "SEE_CODE" in given
    else None,
    "rank": os.environ.get("NODE_RANK"),
}
print(f"saw<{name} {json.dumps({key: saw[key] for key in saw if saw[key]}, sort_keys=True)}>")

if os.environ.get("NODE_RANK", "0") == "0":
    if output := os.environ.get("MLTRAIN_OUTPUT_DIR"):
        Path(output, "model.txt").write_text(f"weights of {name}")
    with open(os.environ["MLTRAIN_METRICS_FILE"], "a") as metrics:
        print(json.dumps({"score": float(given.get("SEE_SCORE", 0))}), file=metrics)
