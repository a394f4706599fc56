"""Forecasts a store's sales for each weekday, by exponential smoothing."""

import argparse
import csv
import json
from datetime import date
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--sales", type=Path, required=True)
parser.add_argument("--start-from", type=Path)
args = parser.parse_args()

files = sorted(args.sales.rglob("*.csv"))
rows = [row for file in files for row in csv.DictReader(file.read_text().splitlines())]
earlier = json.loads(args.start_from.read_text()) if args.start_from else {}

forecast = earlier.get("forecast", {})
for row in rows:
    weekday, units = f"{date.fromisoformat(row['day']):%A}", float(row["units"])
    forecast[weekday] = 0.8 * forecast.get(weekday, units) + 0.2 * units

trained_on = [f"{row['store']} {row['day']}" for row in rows]
model = {"forecast": forecast, "trained_on": trained_on, "started_from": earlier.get("trained_on")}
Path("out").mkdir(exist_ok=True)
Path("out/model.json").write_text(json.dumps(model))
print(f"Trained on {len(rows)} days, {'from an earlier model' if earlier else 'from nothing'}.")
