// What a training's nodes used, with a line for each rank.

import { chart } from "./chart.js";
import { html } from "./dom.js";
import { duration } from "./format.js";
import { legend, part, seriesColour } from "./parts.js";

const MEASURES = [
  { key: "gpu", name: "GPU use", unit: "%", includes: [0, 100] },
  { key: "gpu_memory", name: "GPU memory", isSize: true },
  { key: "cpu", name: "Processor", unit: "cores", includes: [0, 1] },
  { key: "memory", name: "Memory", isSize: true },
];
const TIME_UNITS = [
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];
const MOST_IN_A_LEGEND = 16;
// The launcher samples at least this often, so a longer silence is time that nobody measured.
const LONGEST_SAMPLE = 30;

/** A line through a stop would claim values that are not known. */
function stretchesOf(readings, stops) {
  const stretches = [];
  readings.forEach((reading, index) => {
    const [before, , samples] = readings[index - 1] ?? [-Infinity, 0, 1];
    const wasStopped = stops.some((stop) => before < stop && stop <= reading[0]);
    if (wasStopped || reading[0] - before > LONGEST_SAMPLE * samples) stretches.push([]);
    stretches.at(-1).push(reading);
  });
  return stretches;
}

function sizeUnit(ranks) {
  const isLarge = ranks.some(([, readings]) => readings.some(([, bytes]) => bytes >= 2 ** 30));
  return isLarge ? ["GiB", 2 ** 30] : ["MiB", 2 ** 20];
}

export function hardware(trial) {
  const { hardware: measured, timeline } = trial.details;
  const ranksOf = ({ key }) => Object.entries(measured[key] ?? {}).filter(([, all]) => all.length);
  const known = MEASURES.filter((each) => ranksOf(each).length);
  if (!known.length) return null;
  const times = known.flatMap(ranksOf).flatMap(([, all]) => [all[0][0], all.at(-1)[0]]);
  const start = Math.min(timeline[0]?.began ?? Infinity, ...times);
  const span = Math.max(...times) - start;
  const [axis, length] = TIME_UNITS.find(([, each]) => span >= 3 * each) ?? TIME_UNITS.at(-1);
  const stops = timeline.filter((each) => each.phase === "stopped").map((each) => each.began);
  const line = (rank) => ({ title: `rank ${rank}`, colour: seriesColour(Number(rank)) });

  function one(measure) {
    const { key, name, includes = [0] } = measure;
    const [unit, size] = measure.isSize ? sizeUnit(ranksOf(measure)) : [measure.unit, 1];
    const point = ([time, value]) => [(time - start) / length, value / size];
    const series = ranksOf(measure).map(([rank, readings]) => ({
      ...line(rank),
      points: readings.map(point),
      stretches: stretchesOf(readings, stops).map((each) => each.map(point)),
    }));
    return chart({
      id: `${trial.id} ${key}`,
      name,
      axis,
      note: `${unit}, by ${axis}`,
      series,
      includes,
      stepText: (step) => `after ${duration(step * length)}`,
      valueText: (value) => `${Number(value.toPrecision(3))} ${unit}`,
    });
  }

  const ranks = [...new Set(known.flatMap(ranksOf).map(([rank]) => rank))];
  const unknown = MEASURES.filter((each) => !known.includes(each)).map((each) => each.name);
  return part(
    "Hardware",
    unknown.length > 0 && `Not measured: ${unknown.join(", ")}`,
    html("div", { class: "charts small" }, known.map(one)),
    ranks.length > 1 && ranks.length <= MOST_IN_A_LEGEND && legend(ranks.map(line)),
  );
}
