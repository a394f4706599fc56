// Asks the API server for a view's data.

export class Refusal extends Error {
  constructor(status, detail) {
    const isSignedOut = status === 401 || detail === "Invalid JWT token";
    super(isSignedOut ? "Your sign-in has ended." : (detail ?? `Airflow answered ${status}.`));
    this.isSignedOut = isSignedOut;
    this.hidesTheData = [401, 403, 404].includes(status);
  }
}

async function ask(route, query) {
  const reply = await fetch(`api/${route}?${query}`).catch(() => {
    throw new Error("Airflow cannot be reached.");
  });
  if (reply.ok) return reply.json();
  const { detail } = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, typeof detail === "string" ? detail : undefined);
}

export const listFeed = (query) => () => ask("runs", query);

export const jobId = (job) => `${job.task_id}[${job.map_index}]`;

/** A trial with no news comes without what is long, such as its curves, so those are kept. */
export function runFeed(query, opened) {
  let known = new Map();
  let since = null;
  const isBrief = (job) => job.revision && !job.curves;
  const isKept = (job) => known.get(jobId(job))?.revision === job.revision;

  return async function load() {
    const fields = new URLSearchParams(query);
    for (const each of opened()) fields.append("opened", each.join(":"));
    let run = await ask("run", since ? `${fields}&since=${encodeURIComponent(since)}` : fields);
    if (!run.jobs.filter(isBrief).every(isKept)) run = await ask("run", fields);
    const jobs = run.jobs.map((job) => (isBrief(job) ? { ...known.get(jobId(job)), ...job } : job));
    known = new Map(jobs.map((job) => [jobId(job), job]));
    since = run.since;
    return { ...run, since: null, jobs };
  };
}
