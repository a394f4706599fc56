// Small pieces that several views use.

import { address, go } from "./address.js";
import { openInHost } from "./airflow.js";
import { html } from "./dom.js";

const COLOURS = 10;
const STATES = [
  ...["succeeded", "stopped", "failed", "upstream_failed", "unknown", "held", "stopping"],
  ...["running", "queued", "submitted", "starting", "pending", "skipped"],
];

const inWords = (state) => state.replace("_", " ");

export const seriesColour = (index) => `var(--series-${index % COLOURS})`;

export const badge = (state) =>
  html("span", { class: "badge", "data-state": state }, inWords(state));

export function outerLink(href, text, attributes = {}) {
  const auxclick = (event) => event.button === 1 && openInHost(event);
  const on = { click: openInHost, auxclick };
  return html("a", { href, on, "data-id": `${text} ${href}`, ...attributes }, text);
}

export function innerLink(search, text, attributes = {}) {
  const click = (event) => {
    if (event.ctrlKey || event.metaKey) return openInHost(event);
    event.preventDefault();
    go(search);
  };
  const href = new URL(search, location.href);
  return html("a", { href, on: { click }, "data-id": search, ...attributes }, text);
}

export const changed = (query, changes) =>
  address({ days: 7, ...Object.fromEntries(query), ...changes });

export function filter(query, name, label, options, chosen = query.get(name)) {
  const change = (event) => go(changed(query, { [name]: event.target.value, page: 0 }));
  return html(
    "select",
    { "aria-label": label, "data-id": name, on: { change } },
    options.map(([value, text]) => html("option", { value, selected: value === chosen }, text)),
  );
}

const counted = (states) => STATES.filter((state) => states[state]).map((s) => [s, states[s]]);

export const stateWords = (states) =>
  counted(states)
    .map(([state, number]) => `${number.toLocaleString("en")}\u00a0${inWords(state)}`)
    .join(", ");

export function stateBar(states) {
  const parts = counted(states).map(([state, number]) =>
    html("span", { "data-state": state, style: { "flex-grow": number } }),
  );
  return html("div", { class: "bar", "aria-hidden": "true" }, parts);
}

/** `what` names the text for a screen reader, and with `owner` it names the button for a redraw. */
export function copyable(text, what, owner) {
  const shown = html("code", {}, text);
  function click({ currentTarget: button }) {
    // `navigator.clipboard` is missing where Airflow is served over plain HTTP.
    getSelection().selectAllChildren(shown);
    if (!document.execCommand("copy")) return;
    getSelection().removeAllRanges();
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }
  const attributes = { "aria-label": `Copy ${what}`, "data-id": `copy ${what} ${owner}` };
  return [shown, html("button", { class: "link copy", on: { click }, ...attributes }, "Copy")];
}

export function legend(lines) {
  const entry = ({ title, colour }) =>
    html("li", {}, html("span", { class: "dot", style: { background: colour } }), title);
  return html("ul", { class: "legend note" }, lines.map(entry));
}

/** A titled part of a training's details. */
export const part = (title, note, ...content) =>
  html(
    "div",
    { class: "part", role: "group", "aria-label": title },
    html("header", {}, html("h4", {}, title), note && html("span", { class: "note" }, note)),
    content,
  );

export const empty = (title, text) =>
  html("div", { class: "card empty" }, html("h2", {}, title), html("p", {}, text));
