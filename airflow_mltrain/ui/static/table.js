// A task's jobs, side by side.

import { taskPage } from "./airflow.js";
import { html } from "./dom.js";
import { NONE, duration, metric, money } from "./format.js";
import { badge, outerLink } from "./parts.js";

const MOST_METRIC_COLUMNS = 12;
const NEEDS_WORDS = ["failed", "unknown", "queued", "stopping"];

function columnsOf(group) {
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
    best: group.best.get(name)?.metrics.get(name),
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
    ...group.varied.map(setting),
    ...group.metrics.slice(0, MOST_METRIC_COLUMNS).map(score),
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
  if (isMissing(value)) return html("td", { class: `${column.kind} note` }, NONE);
  const content = column.show ? column.show(value) : value;
  const isBest = trial.state === "succeeded" && value === column.best;
  const title = column.kind === "state" ? trial.detail : value;
  return html(
    "td",
    { class: column.kind, title },
    isBest ? html("mark", { title: "The best" }, content) : content,
  );
}

function links(run, trial, toggleFacts, isOpen) {
  const away = { target: "_blank", rel: "noopener noreferrer" };
  const more = { class: "link", "aria-expanded": String(isOpen), "data-id": `facts ${trial.id}` };
  return html(
    "td",
    { class: "links" },
    trial.console_url && outerLink(trial.console_url, "Console", away),
    trial.output_url && outerLink(trial.output_url, "Output", away),
    trial.name && html("button", { ...more, on: { click: toggleFacts } }, "Details"),
    outerLink(taskPage(run, trial.reporter), "Log"),
  );
}

function explanation(trial) {
  return html(
    "p",
    { class: "why", "data-state": trial.state },
    trial.reason && html("code", { class: "reason" }, trial.reason),
    trial.detail,
    trial.advice && html("span", { class: "note" }, ` ${trial.advice}`),
  );
}

function facts(trial) {
  const all = [
    ["Job", trial.name],
    ["Backend", trial.backend],
    ["Nodes", trial.nodes],
    ...(trial.output_uri ? [["Output", trial.output_uri]] : []),
    ...trial.settings,
    ...trial.metrics,
  ];
  return html(
    "dl",
    { class: "facts" },
    all.map(([name, value]) => [html("dt", {}, name), html("dd", {}, String(value))]),
  );
}

/** Brings one trial's curves to the front, or with no id, all of them. */
function spotlight(event, id) {
  for (const curve of event.currentTarget.closest("section").querySelectorAll(".series")) {
    curve.classList.toggle("faded", Boolean(id) && curve.dataset.trial !== id);
  }
}

function body(run, group, trial, columns, chosen, draw) {
  const toggle = (set) => () => {
    if (!set.delete(trial.id)) set.add(trial.id);
    draw();
  };
  const isShown = !chosen.hidden.has(trial.id);
  const isOpen = chosen.open.has(trial.id);
  const swatch = html("input", {
    type: "checkbox",
    checked: isShown,
    title: "Show its curves",
    "data-id": `show ${trial.id}`,
    style: { "--colour": trial.colour },
    on: { change: toggle(chosen.hidden) },
  });
  const needsWords =
    (trial.detail || trial.reason) && (isOpen || NEEDS_WORDS.includes(trial.state));
  const below = [needsWords && explanation(trial), isOpen && facts(trial)].filter(Boolean);
  const pointerenter = (event) => spotlight(event, isShown && trial.curves.size > 0 && trial.id);
  return html(
    "tbody",
    { "aria-label": trial.title, on: { pointerenter, pointerleave: spotlight } },
    html(
      "tr",
      {},
      html(
        "th",
        { scope: "row" },
        html("label", {}, group.drawn.length > 0 && swatch, trial.title),
      ),
      columns.map((column) => cell(column, trial)),
      links(run, trial, toggle(chosen.open), isOpen),
    ),
    below.length > 0 &&
      html("tr", { class: "below" }, html("td", { colspan: columns.length + 2 }, below)),
  );
}

export function table(run, group, chosen, draw) {
  const columns = columnsOf(group);
  const by = columns.find((column) => column.id === chosen.order?.id);
  const headings = columns.map((column) => heading(column, group, chosen, draw));
  return html(
    "div",
    { class: "scrolls", "data-id": `table ${group.taskId}` },
    html(
      "table",
      {},
      html("thead", {}, html("tr", {}, html("th", {}, "Job"), headings, html("td"))),
      sorted(group.trials, by, chosen.order?.sign).map((trial) =>
        body(run, group, trial, columns, chosen, draw),
      ),
    ),
  );
}
