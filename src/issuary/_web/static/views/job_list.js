// A list of jobs with its filters, for the views of all jobs and of a flow.
import { address, hereWith, jobAddress } from "../address.js";
import { make } from "../dom.js";
import { asText, count, dateTime, period } from "../format.js";
import { choice, faint, link, pager, pill, searchBox, table, tabs } from "../parts.js";

const STATES = { "": "All", running: "Running", pending: "Pending", failed: "Failed", finished: "Ended", deleted: "Deleted" };

export const tagLinks = (tags) => tags.length > 0 && make("span.pills", tags.map((tag) => make("a.pill.tag", { href: address(["jobs"], { tag }) }, tag)));
export const errorCount = ({ errors }) => make(errors ? "span.bad" : "span", count(errors));
export const argumentsOf = (job) => [...job.command, ...Object.entries(job.arguments).map(([name, value]) => `${name}=${asText(value)}`)];

export function duration({ state, running_time, finished_time }) {
  const end = state === "running" ? Date.now() : finished_time;
  return running_time && end ? period((end - running_time) / 1000) : "–";
}

const COLUMNS = [
  ["Job", (job) => link(jobAddress(job.key), job.key)],
  ["Spider or script", (job) => [job.spider, make("small.arguments", argumentsOf(job).join(" "))]],
  ["State", (job) => [pill(job), job.retry_of.map((key) => make("small.retry", "retries ", link(jobAddress(key), key)))]],
  ["#Items", (job) => count(job.items)],
  ["#Errors", errorCount],
  ["#Duration", duration],
  ["#Scheduled", (job) => dateTime(job.pending_time)],
  ["Tags", (job) => tagLinks(job.tags)],
];

export function jobList(jobs, query) {
  const tab = ([state, title]) => [
    [title, " ", make(state === "failed" && jobs.counts.failed ? "b.bad" : "b", count(jobs.counts[state]))],
    hereWith({ state: state || null, start: null }), state === (query.state ?? ""),
  ];
  const spiders = [["", "All spiders"], ...jobs.spiders.map((name) => [name, name])];
  return [
    make("div.controls",
      tabs("States", Object.entries(STATES).map(tab)),
      choice("spider", "Spider", spiders, query.spider, { start: null }),
      searchBox("Key, spider, tag or argument", query.text, { start: null }),
      query.tag && make("a.pill.tag", { href: hereWith({ tag: null, start: null }), title: "Remove this filter" }, `${query.tag} ✕`)),
    jobs.rows.length ? table(COLUMNS, jobs.rows, (job) => job.key) : faint("No job matches."),
    pager(jobs),
  ];
}
