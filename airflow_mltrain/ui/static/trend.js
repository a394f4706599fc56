// One DAG's metric from run to run.

import { chart } from "./chart.js";
import { html } from "./dom.js";
import { day, metric, moment } from "./format.js";
import { filter, legend, seriesColour } from "./parts.js";
import { sampleScale } from "./scale.js";

const SIGNS = { max: 1, min: -1 };
const TWO_DAYS = 2 * 86400;

/** Says where the newest run stands. Only an extreme is coloured, since every metric wavers. */
function verdict({ lines, direction }) {
  const sign = SIGNS[direction];
  if (!sign || lines.length > 1) return null;
  const scores = lines[0].points.map(([, value]) => sign * value);
  const [latest, best, worst] = [scores.at(-1), Math.max(...scores), Math.min(...scores)];
  const state = latest === best ? "succeeded" : latest === worst ? "unknown" : "";
  const standing = { succeeded: ", the best of the period", unknown: ", the worst of the period" };
  const beside = latest < best && `. The best was ${metric(sign * best)}.`;
  const text = [`Latest ${metric(sign * latest)}`, standing[state], beside];
  return html("span", { class: "verdict", "data-state": state }, text);
}

export function trend(data, query) {
  if (!data?.lines.some(({ points }) => points.length > 1)) return null;
  const series = data.lines.map(({ name, points }, index) => ({
    title: name,
    colour: seriesColour(index),
    points,
  }));
  const dates = series.flatMap(({ points }) => [points[0][0], points.at(-1)[0]]);
  const isLong = Math.max(...dates) - Math.min(...dates) >= TWO_DAYS;
  const tickText = (date) => (isLong ? day : moment)(date * 1000);
  const drawn = chart({
    id: "trend",
    name: data.metric,
    axis: "logical date",
    series,
    hasDots: true,
    xScale: (...given) => sampleScale(...given, tickText),
    stepText: (date) => moment(date * 1000),
    extra: verdict(data),
  });
  const options = data.metrics.map((name) => [name, name]);
  const isCut = data.line_count > series.length;
  return html(
    "section",
    { class: "card", "aria-label": "Across runs" },
    html(
      "header",
      {},
      html("h2", {}, "Across runs"),
      isCut && html("span", { class: "note" }, `${series.length} of ${data.line_count} models`),
      options.length > 1 && filter(query, "metric", "Metric", options, data.metric),
    ),
    html("div", { class: "charts" }, html("div", {}, drawn, series.length > 1 && legend(series))),
  );
}
