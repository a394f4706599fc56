// Where a training's time and money went.

import { html } from "./dom.js";
import { duration, moment, money } from "./format.js";
import { part } from "./parts.js";
import { lanes } from "./targets.js";

/** Adds up each phase, in the order in which they first came. */
function byPhase(spans) {
  const phases = new Map();
  for (const { phase, seconds, cost } of spans) {
    const sum = phases.get(phase) ?? { phase, seconds: 0, cost: null };
    sum.seconds += seconds;
    if (cost !== null) sum.cost += cost;
    phases.set(phase, sum);
  }
  return [...phases.values()];
}

function segment({ phase, began, seconds, cost }, style) {
  const price = cost ? `, cost ${money(cost)}` : "";
  return html("span", {
    "data-phase": phase,
    title: `${phase}: ${duration(seconds)} from ${moment(began * 1000)}${price}`,
    style,
  });
}

function entry({ phase, seconds, cost }) {
  return html(
    "li",
    { "data-phase": phase },
    html("span", { class: "note" }, phase),
    html("b", {}, duration(seconds)),
    cost !== null && html("span", { class: "note cost" }, cost ? `cost ${money(cost)}` : "no cost"),
  );
}

export function timeline({ details: { timeline: spans, targets } }) {
  if (!spans.length && !targets.length) return null;
  const total = spans.reduce((sum, span) => sum + span.seconds, 0);
  const segments = spans.map((span) => segment(span, { "flex-grow": (1000 * span.seconds) / total }));
  const track = html("div", { class: "track", "aria-hidden": "true" }, segments);
  return part(
    "Timeline",
    spans.length > 0 && `${duration(total)} from ${moment(spans[0].began * 1000)}`,
    targets.length ? lanes(targets, spans, segment) : track,
    html("ul", { class: "phases" }, byPhase(spans).map(entry)),
  );
}
