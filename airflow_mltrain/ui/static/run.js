// One DAG run: each training task's curves and jobs.

import { runPage } from "./airflow.js";
import { chart } from "./chart.js";
import { html } from "./dom.js";
import { count, metric } from "./format.js";
import { badge, empty, outerLink, tile, totalTiles } from "./parts.js";
import { table } from "./table.js";
import { describe, groupsOf } from "./trials.js";

const MOST_SHARED_SETTINGS = 8;

// What the reader chose, by task. It outlives each redraw.
const choices = new Map();

function choicesFor(taskId) {
  if (!choices.has(taskId)) {
    choices.set(taskId, {
      hidden: new Set(),
      open: new Set(),
      logarithmic: new Set(),
      order: null,
    });
  }
  return choices.get(taskId);
}

function bestTile(groups) {
  const winners = groups.flatMap((group) =>
    [...group.best].filter(([, trial]) => trial).map(([name, trial]) => ({ group, name, trial })),
  );
  const telling = ({ group, name }) => 2 * /val|test/i.test(name) + (group.direction(name) > 0);
  const [winner] = winners.sort((a, b) => telling(b) - telling(a));
  if (!winner) return null;
  const { group, name, trial } = winner;
  const note = [trial.title, describe(trial, group)].filter(Boolean).join(" · ");
  return tile(`Best ${name}`, metric(trial.metrics.get(name)), note);
}

function charts(group, chosen, draw) {
  const shown = group.trials.filter((trial) => !chosen.hidden.has(trial.id));
  const one = (name) => {
    const trials = shown.filter((trial) => trial.curves.has(name));
    return chart({
      id: `${group.taskId} ${name}`,
      name,
      axis: [...new Set(trials.map((trial) => trial.axis ?? "row"))].join(" / "),
      series: trials.map((trial) => ({
        ...trial,
        note: describe(trial, group),
        points: trial.curves.get(name),
      })),
      isLogarithmic: chosen.logarithmic.has(name),
      toggleScale() {
        if (!chosen.logarithmic.delete(name)) chosen.logarithmic.add(name);
        draw();
      },
    });
  };
  return group.drawn.length > 0 && html("div", { class: "charts" }, group.drawn.map(one));
}

function section(run, group, draw) {
  const chosen = choicesFor(group.taskId);
  const chips = group.shared
    .slice(0, MOST_SHARED_SETTINGS)
    .map(([name, value]) => html("code", { class: "chip", title: value }, `${name}=${value}`));
  const size =
    group.trials.length > 1 && html("span", { class: "note" }, count(group.trials.length, "trial"));
  return html(
    "section",
    { class: "card", "aria-label": group.taskId },
    html("header", {}, html("h2", {}, group.taskId), size, html("div", { class: "chips" }, chips)),
    charts(group, chosen, draw),
    table(run, group, chosen, draw),
  );
}

function heading(run) {
  return html(
    "header",
    {},
    html(
      "h1",
      {},
      html("a", { href: "./" }, "Training"),
      html("span", { class: "slash" }, "/"),
      run.dag_id,
    ),
    outerLink(runPage(run), run.run_id, { title: "Open this DAG run" }),
    badge(run.state),
  );
}

export function runView(run, query, draw) {
  const groups = groupsOf(run.jobs);
  const content = groups.length
    ? [
        html("dl", { class: "tiles" }, totalTiles([run]), bestTile(groups)),
        groups.map((g) => section(run, g, draw)),
      ]
    : empty(
        "No training in this run",
        "Jobs of SubmitBatchTask, K8sTrainingJob and VertexTrainingJob show here.",
      );
  return html("div", { class: "stack" }, !query.has("tab") && heading(run), content);
}
