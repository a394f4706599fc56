// The figures at the top of a view.

import { html } from "./dom.js";
import { count, duration, money } from "./format.js";
import { stateBar, stateWords } from "./parts.js";

export function tile(label, value, note) {
  return html(
    "div",
    { class: "tile" },
    html("dt", { title: label }, label),
    html("dd", { class: "figure" }, value),
    html("dd", { class: "note" }, note),
  );
}

function costNote({ cost, unpriced, may_bill }) {
  if (may_bill) return html("span", { class: "wary" }, `${count(may_bill, "job")} may still bill`);
  if (cost === null) return "no price is known";
  return unpriced ? `leaves out ${count(unpriced, "job")} with no price` : "estimated";
}

function savedTile({ hits, node_seconds, cost }) {
  const time = duration(node_seconds);
  const note = [count(hits, "cache hit"), ...(cost === null ? [] : [time])].join(", ");
  return tile("Saved", cost === null ? time : money(cost), note);
}

export function totalTiles(totals) {
  const { states, job_count, node_seconds, backends, cost, saved } = totals;
  return [
    tile("Jobs", [job_count.toLocaleString("en"), stateBar(states)], stateWords(states)),
    tile("Node time", duration(node_seconds), backends.length > 0 && `on ${backends.join(", ")}`),
    tile("Cost", money(cost), costNote(totals)),
    ...(saved.hits > 0 ? [savedTile(saved)] : []),
  ];
}
