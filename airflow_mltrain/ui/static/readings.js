// Reads values off a chart, by pointer or by keyboard.

import { html, svg } from "./dom.js";

const MOST_IN_A_TOOLTIP = 10;

// The chart that is being read and where, so that a tooltip outlives the redraw of a live chart.
let reading = null;

const nearest = (items, distance) => items.reduce((a, b) => (distance(b) < distance(a) ? b : a));

/** Gives the step that is nearest `at`, and the values there of the nearest curves. */
function valuesAt(series, y, at) {
  const away = ([step]) => Math.abs(step - at.step);
  const all = series.map((each) => ({ ...each, point: nearest(each.points, away) }));
  const [step] = nearest(all, (each) => away(each.point)).point;
  const rise = (each) => Math.abs(y.place(each.point[1]) - at.top);
  const found = all
    .filter(({ points }) => points[0][0] <= step && step <= points.at(-1)[0])
    .sort((a, b) => rise(a) - rise(b))
    .slice(0, MOST_IN_A_TOOLTIP);
  return { step, found: found.sort((a, b) => b.point[1] - a.point[1]) };
}

function tooltip({ stepText, valueText }, step, found) {
  const line = ({ colour, title, note, point }) => [
    html("span", { class: "dot", style: { background: colour } }),
    html("span", { class: "who" }, title, note && html("span", { class: "note" }, ` ${note}`)),
    html("b", {}, valueText(point[1])),
  ];
  const heading = html("div", { class: "note heading" }, stepText(step));
  return html("div", { class: "tooltip", role: "tooltip" }, heading, found.map(line));
}

function stepAfter(key, steps, step) {
  const now = steps.indexOf(nearest(steps, (each) => Math.abs(each - step)));
  const leap = Math.ceil(steps.length / 10);
  const moves = { ArrowLeft: -1, ArrowRight: 1, PageUp: -leap, PageDown: leap };
  const next = now + { ...moves, Home: -Infinity, End: Infinity }[key];
  return steps[Math.max(0, Math.min(steps.length - 1, next))];
}

/** Makes `area` readable, and gives the two layers to put on it: in its SVG, and above that. */
export function readable(area, options, x, y, box) {
  const { id, series } = options;
  const steps = [...new Set(series.flatMap((each) => each.points.map(([step]) => step)))];
  steps.sort((a, b) => a - b);
  const cursor = svg("g");
  const overlay = html("div", { "aria-live": "polite" });

  function show(at) {
    reading = { id, ...at };
    const { step, found } = valuesAt(series, y, reading);
    const left = x.place(step);
    const dot = ({ colour, point }) => {
      const place = { cx: x.place(point[0]), cy: y.place(point[1]) };
      return svg("circle", { class: "reading", ...place, r: 4, style: { fill: colour } });
    };
    const line = svg("line", { class: "cursor", x1: left, x2: left, y1: box.top, y2: box.bottom });
    cursor.replaceChildren(line, ...found.map(dot));
    const tip = tooltip(options, step, found);
    overlay.replaceChildren(tip);
    const beside = left < area.clientWidth / 2 ? left + 12 : left - 12 - tip.offsetWidth;
    tip.style.left = `${Math.max(0, Math.min(beside, area.clientWidth - tip.offsetWidth))}px`;
  }

  function hide() {
    if (reading?.id === id) reading = null;
    cursor.replaceChildren();
    overlay.replaceChildren();
  }

  const current = () => (reading?.id === id ? reading : { step: steps.at(-1), top: box.bottom });
  area.onpointermove = area.onpointerdown = (event) => {
    const { left, top } = area.getBoundingClientRect();
    const step = nearest(steps, (each) => Math.abs(x.place(each) - (event.clientX - left)));
    show({ step, top: event.clientY - top });
  };
  area.onpointerleave = (event) => event.pointerType === "touch" || hide();
  area.onfocus = () => show(current());
  // A redraw takes the focus from this chart, and gives it to its successor.
  area.onblur = () => queueMicrotask(() => area.isConnected && hide());
  area.onkeydown = (event) => {
    if (event.key === "Escape") hide();
    const step = stepAfter(event.key, steps, current().step);
    if (step === undefined) return;
    event.preventDefault();
    show({ ...current(), step });
  };
  return { cursor, overlay, restore: () => reading?.id === id && show(reading) };
}
