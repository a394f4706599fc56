// What this page takes from the Airflow around it: the theme, the time zone and the addresses.

const root = new URL("..", location.href);
const host = window.frameElement?.ownerDocument;

export function followTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    const dark = host ? host.documentElement.classList.contains("dark") : system.matches;
    document.documentElement.classList.toggle("dark", dark);
    const behind = host && getComputedStyle(host.documentElement).backgroundColor;
    if (behind) document.documentElement.style.setProperty("--page", behind);
  };
  system.addEventListener("change", apply);
  if (host) {
    new MutationObserver(apply).observe(host.documentElement, { attributeFilter: ["class"] });
    document.body.style.fontFamily = getComputedStyle(host.body).fontFamily;
  }
  apply();
}

export function timeZone() {
  try {
    const chosen = JSON.parse(localStorage.getItem("timezone")) ?? undefined;
    return new Intl.DateTimeFormat("en", { timeZone: chosen }).resolvedOptions().timeZone;
  } catch {
    return undefined;
  }
}

export function followTimeZone(redraw) {
  addEventListener("storage", (event) => event.key === "timezone" && redraw());
}

export function signInPage() {
  const next = encodeURIComponent((host ?? document).location.href);
  return `${root}api/v2/auth/login?next=${next}`;
}

export function runPage({ dag_id, run_id }) {
  return `${root}dags/${encodeURIComponent(dag_id)}/runs/${encodeURIComponent(run_id)}`;
}

export function taskPage(run, [taskId, mapIndex]) {
  const mapped = mapIndex < 0 ? "" : `/mapped/${mapIndex}`;
  return `${runPage(run)}/tasks/${encodeURIComponent(taskId)}${mapped}`;
}

/** A link that leaves this page belongs to Airflow's window, and not to the frame inside it. */
export function openInHost(event) {
  if (!host) return;
  event.preventDefault();
  const link = host.importNode(event.currentTarget);
  if (event.ctrlKey || event.metaKey || event.button === 1) link.target = "_blank";
  link.click();
}
