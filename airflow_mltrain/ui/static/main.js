// Picks the view from the address, and keeps it fresh.

import { currentQuery, followAddress, isTab } from "./address.js";
import { followTheme, followTimeZone } from "./airflow.js";
import { redraw } from "./dom.js";
import { showPaused, showProblem } from "./notice.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";

const LIVE_INTERVAL = 3000;
const IDLE_INTERVAL = 20000;

const main = document.querySelector("main");
let view;
let data = null;
let shownText = null;
let scrollWhenDrawn = null;
let timer;
let polls = 0;

function draw() {
  shownText = data && JSON.stringify(data);
  redraw(main, data ? view.draw(data) : "");
  main.removeAttribute("aria-busy");
  showPaused(false);
  if (scrollWhenDrawn !== null) scrollTo(0, scrollWhenDrawn);
  scrollWhenDrawn = null;
}

/** A redraw would drop a selection, close a menu or swallow a click. */
function drawNews() {
  if (!data || JSON.stringify(data) === shownText) return;
  const menu = CSS.supports("selector(:open)") ? "select:open" : "select:focus";
  const hasSelection = !getSelection().isCollapsed;
  if (shownText && hasSelection) showPaused(true);
  else if (!shownText || !document.querySelector(`${menu}, main:active`)) draw();
}

async function poll() {
  clearTimeout(timer);
  const [turn, began] = [++polls, performance.now()];
  let problem = null;
  const loaded = await view.load().catch((error) => void (problem = error));
  if (turn !== polls) return;
  // Figures that belong to another address, or that the reader may no longer see, do not stay.
  if (problem?.hidesTheData) data = null;
  if (loaded) data = loaded;
  if (data) drawNews();
  else draw();
  showProblem(problem, data !== null);
  // A slow server is asked less often.
  const usual = problem || data.is_live ? LIVE_INTERVAL : IDLE_INTERVAL;
  const pause = Math.max(usual, Math.min(4 * (performance.now() - began), 60000));
  timer = setTimeout(() => document.hidden || poll(), pause);
}

/** For what the reader did, which shows at once. */
function refresh() {
  draw();
  shownText = null;
  poll();
}

function show(scroll) {
  const query = currentQuery();
  view = (query.has("run_id") ? runView : runsView)(query, { draw, refresh });
  [data, shownText, scrollWhenDrawn] = [null, null, scroll];
  main.setAttribute("aria-busy", "true");
  poll();
}

document.body.classList.toggle("tab", isTab);
document.addEventListener("visibilitychange", () => document.hidden || poll());
followTheme();
followTimeZone(() => data && draw());
followAddress(show);
