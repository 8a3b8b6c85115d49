// What the views of the pipeline and of a stage both show.
import { address } from "../address.js";
import { make } from "../dom.js";
import { clock, count, counted, dateTime, percent, period } from "../format.js";
import { card, faint, link, notice, table, traceback } from "../parts.js";
import { plot } from "../plot.js";

const figure = (field) => (row) => (row[field] === undefined || row.kind === "script" ? "" : count(row[field]));

export const FIGURES = [
  ...["Read", "Created", "Written", "Duplicates", "Filtered", "Rejected", "Queued"].map((title) => [`#${title}`, figure(title.toLowerCase())]),
  ["#A second", figure("records_per_second")],
  ["#Waiting", figure("inputs_waiting")],
  ["#Oldest", (row) => (row.inputs_waiting ? period(row.oldest_waiting_secs) : "")],
];

export function crashNotes(instances) {
  const note = ({ name, crashes, last_crash: { at, end, error, summary } }) => make("div", { "data-key": name },
    make("p", make("b", name), ` crashed ${crashes === 1 ? "once, at" : `${count(crashes)} times, last at`} ${dateTime(1000 * at)}: ${end}.`),
    error && make("details", make("summary", make("code", summary)), traceback(error)));
  const crashed = instances.filter((instance) => instance.last_crash);
  return crashed.length > 0 && notice("crashes", "warning", crashed.map(note));
}

export function roundsInDoubt(instances) {
  const item = ({ name, stage }) => (trouble) => make("li", link(address(["rounds"], { stage }), name), ": ", trouble);
  const items = instances.flatMap((instance) => (instance.rounds_in_doubt ?? []).slice(0, 10).map(item(instance)));
  const total = instances.reduce((sum, instance) => sum + (instance.rounds_in_doubt?.length ?? 0), 0);
  return total > 0 && notice("doubts", "bad", make("h2", `${counted(total, "round needs", "rounds need")} a person`), make("ul", items));
}

export function unusableInputs(instances) {
  const rows = instances.flatMap(({ name, unusable_inputs = [] }) => unusable_inputs.map((unusable) => ({ name, ...unusable })));
  const total = instances.reduce((sum, instance) => sum + (instance.inputs_unusable ?? 0), 0);
  const columns = [["Stage", (row) => row.name], ["Input", (row) => make("code", row.input)], ["Reason", (row) => row.reason]];
  return total > 0 && card("unusable", make("span.bad", counted(total, "unusable input")),
    table(columns, rows, (row) => `${row.name} ${row.input}`), total > rows.length && faint(`And ${count(total - rows.length)} more.`));
}

export function plots(figures) {
  if (!figures) return null;
  const ends = [figures.start, figures.end].map((at) => clock(1000 * at));
  return make("section.plots", { "data-key": "plots" },
    plot({ id: "throughput", title: "Throughput", unit: "records a second", palette: "stages", ends, ...figures.throughput }),
    plot({ id: "backlog", title: "Backlog", unit: "inputs waiting", palette: "stages", ends, ...figures.backlog }),
    plot({ id: "duplicates", title: "Duplicate rate", unit: "by source", label: percent, least: 0.1, ends, ...figures.duplicates }));
}
