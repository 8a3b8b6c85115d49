// All the jobs of the local cloud.
import { make } from "../dom.js";
import { card, heading, notice } from "../parts.js";
import { ask } from "../server.js";
import { jobList } from "./job_list.js";

export const section = "Jobs";
export const load = (path, query) => ask("jobs", query);

export function show(jobs, query, { allows_actions, has_cloud }) {
  if (jobs.spiders.length) return [heading("Jobs"), card("jobs", null, jobList(jobs, query))];
  return [heading("Jobs"), notice("start", "", make("p",
    "The local cloud has no job yet. Start one with ", allows_actions && has_cloud && "“Run a job” above, with ",
    make("code", "issuary crawl SPIDER"), " or with ", make("code", "issuary run SCRIPT"), "."))];
}
