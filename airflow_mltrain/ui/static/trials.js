// The jobs of one task, made ready to compare.

import { jobId } from "./feed.js";
import { seriesColour } from "./parts.js";

const SIGNS = { max: 1, min: -1 };

const names = (maps) => [...new Set(maps.flatMap((map) => [...map.keys()]))];
// Maps, since a user's name can be one that every object has, such as "constructor".
const mapOf = (object = {}) => new Map(Object.entries(object));

function trial(job, index) {
  const given = mapOf(job.hyperparameters);
  const labels = [...mapOf(job.labels)].map(([name, value]) => [`label ${name}`, value]);
  const variables = [...mapOf(job.env)].map(([name, value]) => [
    given.has(name) ? `env ${name}` : name,
    value,
  ]);
  return {
    ...job,
    id: jobId(job),
    title: job.map_index < 0 ? job.task_name : `${job.task_name} ${job.map_key ?? job.map_index}`,
    colour: seriesColour(index),
    settings: new Map([...given, ...variables, ...labels]),
    metrics: mapOf(job.metrics),
    bests: mapOf(job.best_metrics),
    curves: mapOf(job.curves),
    axes: mapOf(job.axes),
    resumes: mapOf(job.resumes),
  };
}

function group(taskId, jobs, picks) {
  const trials = jobs.map(trial);
  const reported = trials.filter((each) => each.name);
  const varies = (name) => new Set(reported.map((each) => each.settings.get(name))).size > 1;
  const settings = names(reported.map((each) => each.settings));
  const axes = new Set(trials.flatMap((each) => [each.axis, ...each.axes.values()]));
  const metrics = names(trials.map((each) => each.metrics)).filter((name) => !axes.has(name));
  const isDrawn = (name) =>
    trials.some((each) => each.curves.get(name)?.length > (each.state === "succeeded" ? 1 : 0));
  const directions = new Map(trials.flatMap((each) => [...mapOf(each.directions)]));
  // 1 if more is better, -1 if less is, and 0 if the name does not tell.
  const direction = (name) => SIGNS[directions.get(name)] ?? 0;
  return {
    taskId,
    name: jobs[0].task_name,
    trials,
    metrics,
    direction,
    drawn: metrics.filter(isDrawn),
    varied: settings.filter(varies),
    shared: settings
      .filter((name) => !varies(name))
      .map((name) => [name, reported[0].settings.get(name)]),
    picks: picks.map((pick) => ({
      ...pick,
      trial: trials.find((each) => each.map_index === pick.map_index),
    })),
  };
}

export function groupsOf({ jobs, picks }) {
  const of = (all, id) => all.filter((each) => each.task_id === id);
  const taskIds = [...new Set(jobs.map((job) => job.task_id))];
  return taskIds.map((id) => group(id, of(jobs, id), of(picks, id)));
}

/** Names a trial by what sets it apart. */
export function describe(trial, { varied }) {
  const settings = varied.filter((name) => trial.settings.has(name)).slice(0, 2);
  return settings.map((name) => `${name}=${trial.settings.get(name)}`).join(" ");
}
