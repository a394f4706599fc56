// A task's jobs, side by side.

import { taskPage } from "./airflow.js";
import { details } from "./details.js";
import { html } from "./dom.js";
import { NONE, duration, metric, money } from "./format.js";
import { badge, outerLink } from "./parts.js";
import { timeline } from "./timeline.js";
import { why } from "./why.js";

const MOST_METRIC_COLUMNS = 12;
const MOST_ROWS_UNSCROLLED = 12;

/** One trial alone is not the best of anything. */
const picksOf = (group) => (group.trials.length > 1 ? group.picks : []);

function columnsOf(group) {
  const telling = group.picks.map((pick) => pick.metric).filter((n) => group.metrics.includes(n));
  const metrics = new Set([...telling, ...group.metrics]);
  const setting = (name) => ({
    id: `setting ${name}`,
    title: name,
    kind: "setting",
    value: (trial) => trial.settings.get(name),
  });
  const score = (name) => ({
    id: `metric ${name}`,
    title: name,
    kind: "number",
    value: (trial) => trial.metrics.get(name),
    show: metric,
    firstSign: group.direction(name) > 0 ? -1 : 1,
    marked: picksOf(group).flatMap((pick) => (pick.metric === name ? [pick.trial] : [])),
  });
  const own = (title, field, show, kind = "number") => ({
    id: field,
    title,
    kind,
    show,
    value: (t) => t[field],
  });
  return [
    own("State", "state", badge, "state"),
    ...(group.trials.some((trial) => trial.target) ? [own("Target", "target", String, "place")] : []),
    ...group.varied.map(setting),
    ...[...metrics].slice(0, MOST_METRIC_COLUMNS).map(score),
    own("Attempts", "attempts", String),
    own("Node time", "node_seconds", duration),
    own("Cost", "cost", money),
  ];
}

const isMissing = (value) => value === null || value === undefined;

function sorted(trials, column, sign) {
  if (!column) return trials;
  return [...trials].sort((first, second) => {
    const [a, b] = [column.value(first), column.value(second)];
    if (isMissing(a) || isMissing(b)) return isMissing(a) - isMissing(b);
    return sign * (Number.isNaN(a - b) ? String(a).localeCompare(b) : a - b);
  });
}

function heading(column, group, chosen, draw) {
  const sign = chosen.order?.id === column.id ? chosen.order.sign : 0;
  const click = () => {
    chosen.order = { id: column.id, sign: -sign || (column.firstSign ?? 1) };
    draw();
  };
  const attributes = {
    title: column.title,
    "data-id": `${group.taskId} ${column.id}`,
    on: { click },
  };
  return html(
    "th",
    { class: column.kind, "aria-sort": sign ? (sign > 0 ? "ascending" : "descending") : null },
    html(group.trials.length > 1 ? "button" : "span", attributes, column.title),
  );
}

function cell(column, trial) {
  const value = column.value(trial);
  if (isMissing(value)) return html("td", { class: `${column.kind} note missing` }, NONE);
  const content = column.show ? column.show(value) : value;
  const title = column.kind === "state" ? trial.detail : value;
  return html(
    "td",
    { class: column.kind, title, "data-title": column.title },
    column.marked?.includes(trial) ? html("mark", {}, content) : content,
  );
}

function links(run, trial, toggleFacts, isOpen) {
  const away = { target: "_blank", rel: "noopener noreferrer" };
  const more = { class: "link", "aria-expanded": String(isOpen), "data-id": `facts ${trial.id}` };
  const hasDetails = trial.name || trial.saving || trial.details?.jobs.length > 0;
  const hasLog = trial.state !== "upstream_failed";
  return html(
    "td",
    { class: "links" },
    trial.console_url && outerLink(trial.console_url, "Console", { ...away, "data-id": `console ${trial.id}` }),
    trial.output_url && outerLink(trial.output_url, "Output", { ...away, "data-id": `output ${trial.id}` }),
    trial.mlflow_url && outerLink(trial.mlflow_url, "MLflow", { ...away, "data-id": `mlflow ${trial.id}` }),
    hasDetails && html("button", { ...more, on: { click: toggleFacts } }, "Details"),
    hasLog && outerLink(taskPage(run, trial.reporter), "Log"),
  );
}

function pickFlag({ metric: name, choice }, group) {
  const isMax = choice ? choice.mode === "max" : group.direction(name) > 0;
  const value = `${isMax ? "highest" : "lowest"} ${choice?.at === "best" ? "best" : "last"} ${name}`;
  const title = choice ? `best_trial chose it, for the ${value}` : `It has the ${value}`;
  return html("span", { class: choice ? "flag chosen" : "flag", title }, choice ? "chosen" : "best");
}

/** Brings one trial's curves to the front, or with no id, all of them. */
function spotlight(event, id) {
  for (const curve of event.currentTarget.closest("section").querySelectorAll(":scope > .charts .series")) {
    curve.classList.toggle("faded", Boolean(id) && curve.dataset.trial !== id);
    curve.classList.toggle("lit", curve.dataset.trial === id);
  }
}

function body(run, group, trial, columns, chosen, page) {
  const isShown = !chosen.hidden.has(trial.id);
  const isOpen = chosen.open.has(trial.id);
  const toggleCurves = () => {
    if (!chosen.hidden.delete(trial.id)) chosen.hidden.add(trial.id);
    page.draw();
  };
  const toggleFacts = () => {
    if (!chosen.open.delete(trial.id)) chosen.open.set(trial.id, trial.reporter);
    page.refresh();
  };
  const swatch = html("input", {
    type: "checkbox",
    checked: isShown,
    title: "Show its curves",
    "data-id": `show ${trial.id}`,
    style: { "--colour": trial.colour },
    on: { change: toggleCurves },
  });
  const pick = picksOf(group).find((each) => each.trial === trial);
  const label = html("label", {}, group.drawn.length > 0 && swatch, trial.title);
  const cached = trial.saving && html("span", { class: "flag", title: trial.saving }, "cached");
  const below = [
    ...why(run, trial, isOpen),
    trial.details && (isOpen || trial.map_index < 0) && timeline(trial),
    isOpen && details(trial),
  ].filter(Boolean);
  const pointerenter = (event) => spotlight(event, isShown && trial.curves.size > 0 && trial.id);
  const panel = html("td", { colspan: columns.length + 2 }, html("div", {}, below));
  return html(
    "tbody",
    { "aria-label": trial.title, on: { pointerenter, pointerleave: spotlight } },
    html(
      "tr",
      {},
      html("th", { scope: "row", class: "title" }, label, pick && pickFlag(pick, group), cached),
      columns.map((column) => cell(column, trial)),
      links(run, trial, toggleFacts, isOpen),
    ),
    below.length > 0 && html("tr", { class: "below" }, panel),
  );
}

export function table(run, group, chosen, page) {
  const columns = columnsOf(group);
  const by = columns.find((column) => column.id === chosen.order?.id);
  const headings = columns.map((column) => heading(column, group, chosen, page.draw));
  const isLong = group.trials.length > MOST_ROWS_UNSCROLLED;
  const first = isLong ? group.picks.map((pick) => pick.trial) : [];
  const trials = [...new Set([...first, ...group.trials])];
  return html(
    "div",
    { class: isLong ? "scrolls long" : "scrolls", "data-id": `table ${group.taskId}` },
    html(
      "table",
      {},
      html("thead", {}, html("tr", {}, html("th", {}, "Job"), headings, html("td"))),
      sorted(trials, by, chosen.order?.sign).map((trial) =>
        body(run, group, trial, columns, chosen, page),
      ),
    ),
  );
}
