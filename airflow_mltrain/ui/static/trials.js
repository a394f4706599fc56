// The jobs of one task, made ready to compare.

const COLOURS = 10;
const SIGNS = { max: 1, min: -1 };

const names = (maps) => [...new Set(maps.flatMap((map) => [...map.keys()]))];

function trial(job, index) {
  // Maps, since a user's name can be one that every object has, such as "constructor".
  const labels = Object.entries(job.labels).map(([name, value]) => [`label ${name}`, value]);
  const variables = Object.entries(job.env).map(([name, value]) => [
    Object.hasOwn(job.hyperparameters, name) ? `env ${name}` : name,
    value,
  ]);
  return {
    ...job,
    id: `${job.task_id}[${job.map_index}]`,
    title: job.map_index < 0 ? job.task_id : `${job.task_id} ${job.map_key ?? job.map_index}`,
    colour: `var(--series-${index % COLOURS})`,
    settings: new Map([...Object.entries(job.hyperparameters), ...variables, ...labels]),
    metrics: new Map(Object.entries(job.metrics)),
    curves: new Map(Object.entries(job.curves)),
  };
}

function bestOf(trials, metric, sign) {
  const score = (each) => sign * each.metrics.get(metric);
  const done = trials.filter(
    (t) => t.state === "succeeded" && typeof t.metrics.get(metric) === "number",
  );
  if (!sign || trials.length < 2 || !done.length) return undefined;
  return done.reduce((best, each) => (score(each) > score(best) ? each : best));
}

function group(taskId, jobs) {
  const trials = jobs.map(trial);
  const reported = trials.filter((each) => each.name);
  const varies = (name) => new Set(reported.map((each) => each.settings.get(name))).size > 1;
  const settings = names(reported.map((each) => each.settings));
  const axes = new Set(trials.map((each) => each.axis));
  const metrics = names(trials.map((each) => each.metrics)).filter((name) => !axes.has(name));
  const isDrawn = (name) =>
    trials.some((each) => each.curves.get(name)?.length > (each.state === "succeeded" ? 1 : 0));
  const directions = new Map(trials.flatMap((each) => Object.entries(each.directions)));
  // 1 if more is better, -1 if less is, and 0 if the name does not tell.
  const direction = (name) => SIGNS[directions.get(name)] ?? 0;
  return {
    taskId,
    trials,
    metrics,
    direction,
    drawn: metrics.filter(isDrawn),
    varied: settings.filter(varies),
    shared: settings
      .filter((name) => !varies(name))
      .map((name) => [name, reported[0].settings.get(name)]),
    best: new Map(metrics.map((name) => [name, bestOf(trials, name, direction(name))])),
  };
}

export function groupsOf(jobs) {
  const taskIds = [...new Set(jobs.map((job) => job.task_id))];
  return taskIds.map((id) =>
    group(
      id,
      jobs.filter((job) => job.task_id === id),
    ),
  );
}

/** Names a trial by what sets it apart. */
export function describe(trial, { varied }) {
  const settings = varied.filter((name) => trial.settings.has(name)).slice(0, 2);
  return settings.map((name) => `${name}=${trial.settings.get(name)}`).join(" ");
}
