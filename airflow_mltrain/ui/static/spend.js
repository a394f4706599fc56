// The period's spend, by DAG or by label.

import { html } from "./dom.js";
import { count, duration, money } from "./format.js";
import { changed, filter, innerLink } from "./parts.js";

export function spend(data, query) {
  if (!data.spend.length) return null;
  const label = query.get("label");
  const names = new Map(Object.entries(data.dag_names));
  const isPriced = data.totals.cost > 0;
  const size = (share) => (isPriced ? (share.cost ?? 0) : share.node_seconds);
  const largest = Math.max(...data.spend.map(size)) || 1;

  function title({ name, others }) {
    const plain = (text, kind) => html("span", { class: kind, title: text }, text);
    if (others) return plain(count(others, "other"), "name note");
    if (name === null) return plain(`no ${label}`, "name note");
    if (label || data.is_one_dag) return plain(name, "name");
    return innerLink(changed(query, { dag_id: name, page: 0 }), names.get(name), { class: "name" });
  }

  function entry(share) {
    const width = `${(100 * size(share)) / largest}%`;
    const time = duration(share.node_seconds);
    return html(
      "li",
      { title: `${count(share.job_count, "job")}, ${time} of node time` },
      title(share),
      html("span", { class: "share" }, size(share) > 0 && html("span", { style: { width } })),
      html("span", { class: "number note" }, isPriced ? time : count(share.job_count, "job")),
      html("b", { class: "number" }, isPriced ? money(share.cost) : time),
    );
  }

  const labels = new Set([...data.labels, ...query.getAll("label")]);
  const usual = data.is_one_dag ? "By task" : "By DAG";
  const options = [["", usual], ...[...labels].map((each) => [each, `By label ${each}`])];
  return html(
    "section",
    { class: "card", "aria-label": "Spend" },
    html(
      "header",
      {},
      html("h2", {}, "Spend"),
      !isPriced && html("span", { class: "note" }, "in node time, since no price is known"),
      labels.size > 0 && filter(query, "label", "Group the spend", options),
    ),
    html("ul", { class: "shares" }, data.spend.map(entry)),
  );
}
