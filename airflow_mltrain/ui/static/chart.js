// Curves on two axes, in SVG.

import { html, svg } from "./dom.js";
import { metric } from "./format.js";
import { readable } from "./readings.js";
import { linearScale, stepScale, tickText } from "./scale.js";

const MARGIN = { top: 12, right: 14, bottom: 24 };
const DIGIT_WIDTH = 6.6;
const MOST_DOTS = 40;

function axes(x, y, box) {
  return [
    y.ticks.map((tick) => {
      const level = y.place(tick);
      return [
        svg("line", { class: "grid", x1: box.left, x2: box.right, y1: level, y2: level }),
        svg("text", { class: "tick y", x: box.left - 8, y: level }, tickText(tick)),
      ];
    }),
    x.ticks.map((tick) => {
      const text = (x.tickText ?? tickText)(tick);
      return svg("text", { class: "tick x", x: x.place(tick), y: box.bottom + 18 }, text);
    }),
  ];
}

function resumeMark(left, box, isNamed) {
  return svg(
    "g",
    { class: "resume" },
    svg("line", { x1: left, x2: left, y1: box.top, y2: box.bottom }),
    isNamed && svg("text", { x: Math.min(left, box.right - 10), y: box.top - 4 }, "resumed"),
  );
}

/** `stretches` are the parts of `points` between which nothing is known. */
function curve(series, chart) {
  const { id, colour, points, stretches = [points], resumes = [], state, isFaint } = series;
  const { x, y, box, hasDots, namesResumes } = chart;
  const place = ([step, value]) => [x.place(step).toFixed(1), y.place(value).toFixed(1)];
  const dot = (point, more) => {
    const [cx, cy] = place(point);
    return svg("circle", { cx, cy, r: 3, ...more });
  };
  const alone = stretches.filter((each) => each.length === 1).flat();
  const dotted = hasDots && points.length <= MOST_DOTS ? points : [...alone, points.at(-1)];
  const marks = resumes.map(x.place).filter((left) => box.left <= left && left <= box.right);
  return svg(
    "g",
    { class: isFaint ? "series faint" : "series", "data-trial": id, style: { color: colour } },
    marks.map((left, index) => resumeMark(left, box, namesResumes && index === marks.length - 1)),
    stretches.map((each) => svg("polyline", { points: each.map(place).join(" ") })),
    state === "running" && dot(points.at(-1), { class: "live", r: 7 }),
    dotted.map((point) => dot(point)),
  );
}

function plot(area, options) {
  const { name, axis, series, xScale, yScale, includes, hasDots } = options;
  const { clientWidth: width, clientHeight: height } = area;
  const points = series.flatMap((each) => each.points);
  const box = { top: MARGIN.top, right: width - MARGIN.right, bottom: height - MARGIN.bottom };
  const values = [...points.map(([, value]) => value), ...includes];
  const y = yScale(values, box.bottom, box.top, Math.round(height / 42));
  box.left = 14 + DIGIT_WIDTH * Math.max(3, ...y.ticks.map((tick) => tickText(tick).length));
  const steps = points.map(([step]) => step);
  const x = xScale(steps, box.left, box.right, Math.max(2, width / 60));
  const namesResumes = series.filter((each) => each.resumes?.length).length === 1;
  const curves = series.map((each) => curve(each, { x, y, box, hasDots, namesResumes }));
  const { cursor, overlay, restore } = readable(area, options, x, y, box);
  const attributes = { width, height, role: "img", "aria-label": `${name} by ${axis}` };
  area.replaceChildren(svg("svg", attributes, axes(x, y, box), curves, cursor), overlay);
  restore();
}

/** `includes` are values that the vertical axis must reach, and `extra` ends the caption. */
export function chart(given) {
  const options = {
    note: given.axis && `by ${given.axis}`,
    xScale: stepScale,
    yScale: linearScale,
    includes: [],
    stepText: (step) => `${given.axis} ${metric(step)}`,
    valueText: metric,
    ...given,
  };
  const { id, name, note, series, extra } = options;
  const area = html("div", {
    class: "plot",
    tabindex: 0,
    role: "group",
    "aria-label": `${name}: read its values with the arrow keys`,
    "data-id": `chart ${id}`,
  });
  const sizing = new ResizeObserver(() => {
    if (!area.isConnected) sizing.disconnect();
    else if (area.clientWidth) plot(area, options);
  });
  if (series.length) sizing.observe(area);
  const title = html("h3", { title: name }, name);
  const caption = html("figcaption", {}, title, html("span", { class: "note" }, note), extra);
  return html("figure", {}, caption, area);
}
