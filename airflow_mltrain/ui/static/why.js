// Why a training is in its state, and what to do.

import { taskPage } from "./airflow.js";
import { html } from "./dom.js";
import { copyable, outerLink } from "./parts.js";

const NEEDS_WORDS = ["failed", "upstream_failed", "unknown", "held", "queued", "stopping"];

function blocker(run, { task, name }) {
  const index = task[1] < 0 ? "" : ` ${task[1]}`;
  return html("p", {}, outerLink(taskPage(run, task), `Log of ${name}${index}`), ", which failed");
}

function explanation(run, trial) {
  const log = { tabindex: 0, "aria-label": "The end of its log", "data-id": `tail ${trial.id}` };
  return html(
    "div",
    { class: "why", "data-state": trial.state },
    html("p", {}, trial.reason && html("code", { class: "reason" }, trial.reason), trial.detail),
    trial.log_tail && html("pre", log, html("span", {}, trial.log_tail)),
    trial.blocked_by?.map((each) => blocker(run, each)),
    trial.advice && html("p", { class: "note" }, trial.advice),
    trial.command && html("p", { class: "command" }, copyable(trial.command, "the command", trial.id)),
  );
}

export function why(run, trial, isOpen) {
  const isLeftAlone = trial.state === "submitted" && run.ended;
  const needsWords = isOpen || isLeftAlone || NEEDS_WORDS.includes(trial.state);
  return [
    needsWords && (trial.detail || trial.reason) && explanation(run, trial),
    trial.saving && (isOpen || trial.map_index < 0) && html("p", { class: "note" }, trial.saving),
    ...trial.warnings.map((text) => html("p", { class: "why warning" }, text)),
  ];
}
