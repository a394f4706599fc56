// One DAG run: each training task's curves and jobs.

import { isTab, lastList } from "./address.js";
import { runPage } from "./airflow.js";
import { curves } from "./curves.js";
import { html } from "./dom.js";
import { runFeed } from "./feed.js";
import { count, metric, moment, zoneName } from "./format.js";
import { badge, empty, innerLink, outerLink } from "./parts.js";
import { table } from "./table.js";
import { tile, totalTiles } from "./tiles.js";
import { describe, groupsOf } from "./trials.js";

const MOST_SHARED_SETTINGS = 8;
const MOST_OPENED = 50;

function pickTile(groups) {
  for (const group of groups) {
    const pick = group.picks.find((each) => each.is_main);
    if (!pick) continue;
    const { trial, choice } = pick;
    const note = [trial.title, describe(trial, group)].filter(Boolean).join(" · ");
    const best = group.trials.length > 1 ? "Best " : "";
    const how = choice ? `Chosen by ${choice.at === "best" ? "best " : ""}` : best;
    return tile(`${how}${pick.metric}`, metric(pick.value), note);
  }
}

function section(run, group, chosen, page) {
  const chips = group.shared
    .slice(0, MOST_SHARED_SETTINGS)
    .map(([name, value]) => html("code", { class: "chip", title: value }, `${name}=${value}`));
  const size =
    group.trials.length > 1 && html("span", { class: "note" }, count(group.trials.length, "trial"));
  return html(
    "section",
    { class: "card", "aria-label": group.taskId },
    html("header", {}, html("h2", {}, group.name), size, html("div", { class: "chips" }, chips)),
    curves(group, chosen, page.draw),
    table(run, group, chosen, page),
  );
}

function heading(run) {
  const back = innerLink(lastList().search, "Training");
  return html(
    "header",
    {},
    html("h1", {}, back, html("span", { class: "slash" }, "/"), run.dag_name),
    outerLink(runPage(run), run.run_id, { title: "Open this DAG run" }),
    badge(run.state),
  );
}

export function runView(query, page) {
  // What the reader chose, by task. It outlives each redraw.
  const choices = new Map();

  function choicesFor(taskId) {
    if (!choices.has(taskId)) {
      const [hidden, logarithmic] = [new Set(), new Set()];
      choices.set(taskId, { hidden, logarithmic, open: new Map(), order: null });
    }
    return choices.get(taskId);
  }

  function draw(run) {
    const groups = groupsOf(run);
    const date = run.logical_date && `Logical date ${moment(run.logical_date)} · `;
    const content = groups.length
      ? [
          html("dl", { class: "tiles" }, totalTiles(run), pickTile(groups)),
          groups.map((group) => section(run, group, choicesFor(group.taskId), page)),
          html("p", { class: "note" }, date, `${date ? "times" : "Times"} in ${zoneName()}`),
        ]
      : empty(
          "No training in this run",
          "Jobs of Train, SubmitBatchTask, K8sTrainingJob and VertexTrainingJob show here.",
        );
    return html("div", { class: "stack" }, !isTab && heading(run), content);
  }

  const opened = () =>
    [...choices.values()].flatMap(({ open }) => [...open.values()]).slice(-MOST_OPENED);
  return { load: runFeed(query, opened), draw };
}
