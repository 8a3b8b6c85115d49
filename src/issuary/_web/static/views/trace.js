// What each stage knows of one id.
import { address } from "../address.js";
import { make } from "../dom.js";
import { count, counted } from "../format.js";
import { button, card, faint, heading, notice, pill, table } from "../parts.js";
import { act, ask } from "../server.js";

export const section = "Trace";

const TONES = {
  written: "good", known: "good", passes: "good", queued: "done", gathered: "done", waiting: "done", gone: "warning",
  repeat: "warning", filtered: "warning", withheld: "warning", rejected: "bad", "would be rejected": "bad", held: "bad",
};
const redraw = () => dispatchEvent(new Event("acted"));

// A trace reads a stage's queues, rejects and latest files, so it is made once for each question, and not with each refresh.
let latest = {};
addEventListener("hashchange", () => (latest = {}));

export async function load(path, query) {
  const question = JSON.stringify(query);
  if (latest.question !== question || !latest.has_run) latest = { question, ...(await ask("trace", query)) };
  return latest;
}

function form(fields, query) {
  const parameter = (n) => (n ? `id${n + 1}` : "id");
  const onsubmit = (event) => {
    event.preventDefault();
    latest = {};
    location.assign(address(["trace"], Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value))));
    redraw();
  };
  const box = (field, n) =>
    make("label", make("small", field), make("input", { name: parameter(n), value: query[parameter(n)], required: n === 0, spellcheck: "false" }));
  return make("form.controls", { onsubmit, "data-key": JSON.stringify([fields, query]), "data-left-alone": true },
    fields.map(box), make("button.primary", "Trace"));
}

async function search(answer, values) {
  answer.search = "running";
  redraw();
  Object.assign(answer, await act("search", { values }).then(
    (trace) => ({ trace, search: "done", complaint: null }), (error) => ({ search: null, complaint: error.message })));
  redraw();
}

function originals(answer, query) {
  const { originals: found, inputs_searched, inputs_gone, inputs_left } = answer.trace;
  if (answer.search === "running") return faint("Searching…");
  if (!answer.search) {
    return [answer.complaint && make("p.bad", answer.complaint), make("div.controls",
      make("p", "If this does not explain it, look for the record in the latest inputs, and run it dry through the stages."),
      button("Find the original", () => search(answer, Object.values(query))))];
  }
  const columns = [["Input", (one) => (one.is_certain ? one.input : `Perhaps ${one.input}`)], ["#Line", (one) => count(one.line)], ["Record", (one) => make("code", one.record)]];
  return [
    found.length > 0 && table(columns, found, (one) => `${one.input} ${one.line}`),
    faint(`Searched ${counted(inputs_searched, "input")}${found.length ? "" : ", and none has the record"}.`,
      inputs_gone > 0 && ` ${counted(inputs_gone, "input is", "inputs are")} deleted or changed.`,
      inputs_left > 0 && [` To search ${counted(inputs_left, "older input")}, run `, make("code", "issuary trace --inputs"), "."]),
  ];
}

export function show(answer, query, { allows_actions }) {
  const { has_run, fields, trace } = answer;
  if (!has_run) return [heading("Trace an id"), notice("start", "", make("p", "No stage has run yet."))];
  const rows = (trace?.stages ?? []).flatMap(({ stage, findings }) => findings.map((finding) => ({ stage, ...finding })));
  const columns = [
    ["Stage", (row) => row.stage],
    ["Finding", ({ kind }) => pill({ label: kind, tone: TONES[kind] ?? "plain" })],
    ["Details", (row) => row.text],
  ];
  return [
    heading("Trace an id"),
    card("question", null, form(fields, query), faint("Each stage says what became of the record. Nothing is changed.")),
    trace && card("findings", null, table(columns, rows, (row) => `${row.stage} ${row.text}`), trace.notes.map((note) => faint(note))),
    trace && allows_actions && card("originals", "The original", originals(answer, query)),
  ];
}
