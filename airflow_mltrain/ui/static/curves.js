// A task's metrics: a chart for each, and a line for each trial.

import { chart } from "./chart.js";
import { html } from "./dom.js";
import { linearScale, logScale } from "./scale.js";
import { describe } from "./trials.js";

const MOST_AT_FULL_WEIGHT = 10;

function metricChart(group, name, chosen, draw) {
  const id = `${group.taskId} ${name}`;
  const trials = group.trials.filter((each) => each.curves.has(name) && !chosen.hidden.has(each.id));
  const isPicked = (trial) => group.picks.some((pick) => pick.trial === trial);
  const isCrowded = trials.length > MOST_AT_FULL_WEIGHT && trials.some(isPicked);
  // The picked trial is drawn last, and so on top.
  trials.sort((a, b) => isPicked(a) - isPicked(b));
  const series = trials.map((trial) => ({
    ...trial,
    isFaint: isCrowded && !isPicked(trial),
    note: describe(trial, group),
    points: trial.curves.get(name),
    resumes: trial.resumes.get(name),
  }));
  const isPositive = series.every(({ points }) => points.every(([, value]) => value > 0));
  const isLogarithmic = chosen.logarithmic.has(name);
  const click = () => {
    if (!chosen.logarithmic.delete(name)) chosen.logarithmic.add(name);
    draw();
  };
  const toggle = {
    class: "toggle",
    title: "Logarithmic scale",
    "aria-pressed": String(isLogarithmic),
    "data-id": `scale ${id}`,
    on: { click },
  };
  return chart({
    id,
    name,
    axis: [...new Set(trials.map((each) => each.axes.get(name) ?? each.axis ?? "row"))].join(" / "),
    series,
    yScale: isPositive && isLogarithmic ? logScale : linearScale,
    extra: isPositive && html("button", toggle, "log"),
  });
}

export function curves(group, chosen, draw) {
  const charts = group.drawn.map((name) => metricChart(group, name, chosen, draw));
  return charts.length > 0 && html("div", { class: "charts" }, charts);
}
