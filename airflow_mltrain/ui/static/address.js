// The view's place in the address bar and in the browser's history.
//
// The frame never navigates. Its own history would be lost at a reload of Airflow, and with an
// expired sign-in it would load a refusal. So the query is kept in the address of the top window.

const REMEMBERED = "mltrain-list";
const WATCH_INTERVAL = 150;

// Airflow 3.1 puts a run's id into the address as it is, with the "+" of its time zone.
const parse = (search) => new URLSearchParams(search.replaceAll("+", "%2B"));

export const isTab = parse(location.search).has("tab");
const owner = (!isTab && window.frameElement?.ownerDocument.defaultView) || window;

export function address(fields) {
  const given = Object.entries(fields).filter(([, value]) => value);
  return `?${given.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&")}`;
}

/** The list as the reader left it. */
export function lastList() {
  return JSON.parse(sessionStorage.getItem(REMEMBERED)) ?? { search: "?days=7", scroll: 0 };
}

export const currentQuery = () => parse(location.search);

function remember(search, scroll) {
  if (parse(search).has("run_id")) return;
  sessionStorage.setItem(REMEMBERED, JSON.stringify({ search, scroll }));
}

export function go(search) {
  // Airflow's router numbers the entries of the history.
  const { state } = owner.history;
  const next = state && { ...state, idx: state.idx + 1 };
  owner.history.pushState(next, "", owner.location.pathname + search);
  dispatchEvent(new Event("address"));
}

/** Calls `show` now and at each change. Airflow's side bar changes the address with no event. */
export function followAddress(show) {
  let shown;
  function check() {
    if (owner.location.search === shown) return;
    const last = lastList();
    shown = owner.location.search || last.search;
    for (const each of new Set([owner, window])) {
      each.history.replaceState(each.history.state, "", each.location.pathname + shown);
    }
    const scroll = shown === last.search ? last.scroll : 0;
    remember(shown, scroll);
    show(scroll);
  }
  const isStillOurs = () => owner === window || owner.location.pathname.includes("/plugin/training");
  addEventListener("address", check);
  addEventListener("scroll", () => remember(location.search, scrollY));
  setInterval(() => isStillOurs() && check(), WATCH_INTERVAL);
  check();
}
