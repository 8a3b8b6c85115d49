// One job: how it stands, and its log, items and stats.
import { flowAddress, hereWith, jobAddress } from "../address.js";
import { confirmed, downloadButton, runDialog } from "../dialogs.js";
import { make } from "../dom.js";
import { asText, count, dateTime } from "../format.js";
import { button, card, choice, cutNote, facts, faint, heading, link, logLine, notice, pill, searchBox, step, tabs, traceback } from "../parts.js";
import { ask } from "../server.js";
import { argumentsOf, duration, errorCount, tagLinks } from "./job_list.js";

export const section = "Jobs";

const LEVELS = [["", "All levels"], ["20", "Info and above"], ["30", "Warnings and errors"], ["40", "Errors"]];
const FROM_THE_TOP = { start: null, end: null };
const isActive = (job) => ["pending", "running"].includes(job.state);
let remembered = {};

export async function load(path, { tab, start, end, level, text }) {
  const key = path.join("/");
  const job = await ask("job", { key });
  if (tab === "stats") return { job };
  // An empty `end` is the end as it moves. That is where a log opens that was running when it was opened.
  const follows = remembered.key === key ? remembered.follows : isActive(job);
  const query = { key, kind: tab, level, text, start, end: end ?? (follows && !tab && !start ? "" : null) };
  // A search through a long log is repeated only if the log has grown.
  const version = JSON.stringify([query, job.pending_time, job.logs, job.items]);
  if (version !== remembered.version) remembered = { key, follows, version, entries: await ask("job/entries", query) };
  return { job, entries: remembered.entries, isAtEnd: query.end === "" };
}

function actions(job, { allows_actions, has_cloud }) {
  const cancel = confirmed({
    question: `Cancel job ${job.key}?`,
    consequence: `${job.spider} will stop before its end. What it has scraped so far is kept, and consumers will read it.`,
    verb: "Cancel the job",
  }, "cancel", { key: job.key });
  return allows_actions && has_cloud &&
    make("div.buttons", isActive(job) ? button("Cancel", cancel, "danger") : button("Run again", () => runDialog(job)));
}

function explanation(job) {
  const { reason, last_error, exit_status } = job;
  return (reason || job.tone === "bad") && notice("reason", job.tone,
    make("p", reason ?? `It failed${exit_status ? `, with exit status ${exit_status}` : ""}.`),
    last_error && [
      traceback(last_error.message),
      link(jobAddress(job.key, { start: Math.max(0, last_error.number - 10) }), "This error in the log"),
    ]);
}

function about(job) {
  const codes = (texts) => (texts.length ? make("span.pills", texts.map((text) => make("code", text))) : null);
  const isByJob = /^\d+\/\d+\/\d+$/.test(job.scheduled_by);
  return card("about", null, facts([
    ["Items", count(job.items)], ["Requests", count(job.pages)], ["Errors", errorCount(job)], ["Duration", duration(job)],
    ["Scheduled", dateTime(job.pending_time)],
    job.finished_time && ["Ended", dateTime(job.finished_time)],
    isByJob && ["Scheduled by", link(jobAddress(job.scheduled_by), job.scheduled_by)],
    job.retry_of.length > 0 && ["Retries", job.retry_of.map((key) => link(jobAddress(key), key))],
    job.flow && ["Flow", link(flowAddress(job.flow, job.run), job.flow)],
    ["Arguments", codes(argumentsOf(job))],
    ["Settings", codes(Object.entries(job.settings).map(([name, value]) => `${name}=${asText(value)}`))],
    ["Tags", tagLinks(job.tags) || null],
  ]));
}

function statValue(name, value) {
  if (typeof value !== "number") return asText(value);
  return name.endsWith("_time") && value > 1e11 ? dateTime(value) : value.toLocaleString("en");
}

function entryPager(job, { rows, total, has_earlier, has_later }, isAtEnd) {
  const [first, last] = [rows[0]?.number, rows.at(-1)?.number];
  const range = rows.length ? `${count(first + 1)}–${count(last + 1)}` : "None";
  return make("nav.pager", { "aria-label": "Pages" },
    make("span.faint", `${range} of ${count(total)}`, isAtEnd && isActive(job) && ", following"),
    step("First", has_earlier && hereWith({ start: 0, end: null })),
    step("Previous", has_earlier && rows.length && hereWith({ start: null, end: first })),
    step("Next", has_later && rows.length && hereWith({ start: last + 1, end: null })),
    step("Last", (has_later || (isActive(job) && !isAtEnd)) && hereWith({ start: null, end: "" })));
}

function entryList({ job, entries, isAtEnd }, { tab, level, text }) {
  const item = ({ number, message, cut }) =>
    make("div.entry", { "data-key": number }, make("span.level", count(number + 1)), make("span.message", message, cutNote(cut)));
  const name = `${job.key.replaceAll("/", "-")}.${tab ? "jl" : "log"}`;
  // A list that is laid out from its end stays there as it grows.
  const list = make(`div.window.${isAtEnd ? "from-end" : ""}`, { "data-key": hereWith({}), tabindex: 0 },
    make("div.entries", entries.rows.map(tab ? item : logLine)));
  return [
    make("div.controls", { "data-key": tab ?? "log" },
      searchBox(tab ? "Search the items" : "Search the log", text, FROM_THE_TOP),
      !tab && choice("level", "Level", LEVELS, level, FROM_THE_TOP),
      downloadButton("job/download", { key: job.key, kind: tab }, name),
      entryPager(job, entries, isAtEnd)),
    entries.rows.length ? list : faint(entries.total ? "Nothing matches." : "None."),
  ];
}

export function show(answer, query, summary) {
  const { job } = answer;
  const tab = (name, title, size) => [[title, " ", make("b", count(size))], jobAddress(job.key, { tab: name }), query.tab === name];
  const stats = job.stats.length ? facts(job.stats.map(([name, value]) => [name, statValue(name, value)]), "stats") : faint("None.");
  return [
    heading([job.spider, " ", make("span.faint", job.key)], pill(job), actions(job, summary)),
    explanation(job),
    about(job),
    card("output", null,
      tabs("Output", [tab(undefined, "Log", job.logs), tab("items", "Items", job.items), tab("stats", "Stats", job.stats.length)]),
      answer.entries ? entryList(answer, query) : stats),
  ];
}
