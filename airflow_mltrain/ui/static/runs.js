// The Training page: the recent runs of every DAG that trains.

import { address } from "./address.js";
import { html } from "./dom.js";
import { listFeed } from "./feed.js";
import { NONE, count, duration, metric, moment, money, zoneName } from "./format.js";
import { badge, changed, empty, filter, innerLink, stateBar, stateWords } from "./parts.js";
import { spend } from "./spend.js";
import { totalTiles } from "./tiles.js";
import { trend } from "./trend.js";

const PERIODS = [
  ["1", "Last 24 hours"],
  ["7", "Last 7 days"],
  ["30", "Last 30 days"],
  ["366", "Last year"],
];

const note = (...content) => html("div", { class: "note" }, content);

function jobs(run) {
  const flags = [
    run.may_bill > 0 && "may still bill",
    run.warnings > 0 && count(run.warnings, "warning"),
  ];
  return [
    stateBar(run.states),
    note(
      html("span", {}, stateWords(run.states)),
      run.reasons.map((reason) => html("code", { class: "reason" }, reason)),
      flags.map((text) => text && html("span", { class: "reason wary" }, text)),
    ),
  ];
}

const COLUMNS = [
  ["State", "state", (run) => badge(run.state)],
  ["Jobs", "jobs", jobs],
  [
    "Logical date",
    "date",
    (run) => [moment(run.logical_date), run.started && note(`started ${moment(run.started)}`)],
  ],
  ["Main metric", "number", ({ main }) => (main ? [metric(main.value), note(main.metric)] : NONE)],
  ["Node time", "number", (run) => [duration(run.node_seconds), note(run.backends.join(", "))]],
  ["Cost", "number", (run) => money(run.cost)],
];

function row(run) {
  const { dag_id, run_id } = run;
  const link = innerLink(address({ dag_id, run_id }), run.dag_name, { class: "name" });
  return html(
    "tr",
    { class: "opens" },
    html("td", { class: "title" }, link, note(run_id)),
    COLUMNS.map(([title, kind, show]) => html("td", { class: kind, "data-title": title }, show(run))),
  );
}

function table(runs) {
  const headings = COLUMNS.map(([title, kind]) => html("th", { class: kind }, title));
  return html(
    "div",
    { class: "card scrolls runs", "data-id": "runs" },
    html(
      "table",
      {},
      html("thead", {}, html("tr", {}, html("th", {}, "DAG run"), headings)),
      html("tbody", {}, runs.map(row)),
    ),
  );
}

function pager({ runs, first, run_count, more }, query) {
  const page = Number(query.get("page"));
  const turn = (to, text) => innerLink(changed(query, { page: to }), text, { "data-id": text });
  const range = runs.length < run_count && runs.length > 0 && `${first + 1}–${first + runs.length} of `;
  return html(
    "nav",
    { class: "pager" },
    html("span", { class: "note" }, range, count(run_count, "run"), ` · times in ${zoneName()}`),
    page > 0 && turn(page - 1, "← Newer"),
    more && turn(page + 1, "Older →"),
  );
}

function page(data, query) {
  const names = new Map(Object.entries(data.dag_names));
  const dagIds = new Set([...data.dag_ids, ...query.getAll("dag_id")]);
  const dags = [["", "All DAGs"], ...[...dagIds].map((id) => [id, names.get(id) ?? id])];
  const content = data.run_count
    ? [
        html("dl", { class: "tiles" }, totalTiles(data.totals)),
        trend(data.trend, query),
        spend(data, query),
        table(data.runs),
        pager(data, query),
      ]
    : empty(
        "No training in this period",
        "Runs with a training task show here, if you may read their DAG and its XComs.",
      );
  return html(
    "div",
    { class: "stack" },
    html(
      "header",
      {},
      html("h1", {}, "Training"),
      filter(query, "dag_id", "DAG", dags),
      filter(query, "days", "Period", PERIODS, query.get("days") ?? "7"),
    ),
    content,
  );
}

export const runsView = (query) => ({ load: listFeed(query), draw: (data) => page(data, query) });
