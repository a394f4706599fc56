// Where a training ran: one lane for each target, however many jobs looked for a node there.

import { html } from "./dom.js";
import { count, duration, moment, money } from "./format.js";

function summary({ attempts, node_seconds, cost, endings }) {
  const used = node_seconds
    ? [count(attempts, "attempt"), duration(node_seconds), cost !== null && `cost ${money(cost)}`]
    : ["no node"];
  return [...used, endings.join(", ")].filter(Boolean).join(" · ");
}

export function lanes(targets, spans, segment) {
  const moments = targets.flatMap((target) => target.gave_way.map((each) => each.at));
  const edges = [...moments, ...spans.flatMap((span) => [span.began, span.began + span.seconds])];
  const first = Math.min(...edges);
  const share = (seconds) => `${(100 * seconds) / (Math.max(...edges) - first || 1)}%`;
  const bar = (span) => segment(span, { left: share(span.began - first), width: share(span.seconds) });
  const mark = ({ at, reason }) =>
    html("i", { title: `gave way at ${moment(at * 1000)}: ${reason}`, style: { left: share(at - first) } });

  function lane(target) {
    const own = spans.filter((span) => target.jobs.includes(span.job));
    return html(
      "li",
      {},
      html("b", { title: `targets[${target.index}]` }, target.place),
      html("span", { class: "note" }, summary(target)),
      html("div", { class: "lane", "aria-hidden": "true" }, own.map(bar), target.gave_way.map(mark)),
    );
  }
  return html("ul", { class: "lanes", "aria-label": "Targets" }, targets.map(lane));
}
