// All that is known of one training.

import { html } from "./dom.js";
import { NONE, duration, metric, moment, money } from "./format.js";
import { hardware } from "./hardware.js";
import { copyable, part } from "./parts.js";

const list = (pairs) =>
  html(
    "dl",
    { class: "facts" },
    pairs.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
  );

function jobs(trial) {
  const entry = ({ name, backend, target, submitted, ending, gave_way, node_seconds, cost }) => {
    const outcome = ending ?? trial.state;
    const isPlain = !ending || gave_way || ["succeeded", "stopped", "unknown"].includes(ending);
    const state = isPlain ? outcome : "failed";
    const price = cost === null ? [] : [`cost ${money(cost)}`];
    const facts = [moment(submitted * 1000), target ?? backend, duration(node_seconds), ...price];
    return html(
      "li",
      {},
      html("code", {}, name),
      html("span", { class: "ending", "data-state": state }, outcome),
      html("span", { class: "note" }, facts.join(" · ")),
    );
  };
  const all = trial.details?.jobs ?? [];
  return all.length > 0 && part("Jobs", null, html("ol", { class: "entries" }, all.map(entry)));
}

function data(trial) {
  const input = ([name, { url, fingerprint }]) => [
    `Input ${name}`,
    [
      url ? copyable(url, `input ${name}`, trial.id) : NONE,
      fingerprint && html("div", { class: "note" }, `fingerprint ${fingerprint}`),
    ],
  ];
  const pairs = [
    ["Job", trial.name && copyable(trial.name, "the job's name", trial.id)],
    ["Backend", trial.backend],
    ["Target", trial.target],
    ["Nodes", trial.nodes],
    ...Object.entries(trial.details?.inputs ?? {}).map(input),
    ["Output", trial.output_uri && copyable(trial.output_uri, "the output", trial.id)],
  ].filter(([, value]) => value);
  return pairs.length > 0 && part("Job and data", null, list(pairs));
}

function metrics(trial) {
  const entry = ([name, value]) => {
    const best = trial.bests.get(name);
    const differs = best !== undefined && best !== value;
    return [name, [String(value), differs && html("span", { class: "note" }, ` best ${metric(best)}`)]];
  };
  return trial.metrics.size > 0 && part("Metrics", null, list([...trial.metrics].map(entry)));
}

export function details(trial) {
  const settings = trial.settings.size > 0 && part("Settings", null, list([...trial.settings]));
  return [
    trial.details && hardware(trial),
    jobs(trial),
    data(trial),
    html("div", { class: "columns" }, settings, metrics(trial)),
  ];
}
