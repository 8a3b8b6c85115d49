// All the flows of the local cloud.
import { flowAddress } from "../address.js";
import { make } from "../dom.js";
import { count, dateTime } from "../format.js";
import { card, heading, link, notice, pager, pill, table } from "../parts.js";
import { ask } from "../server.js";

export const section = "Flows";
export const load = (path, { start }) => ask("flows", { start });

const COLUMNS = [
  ["Flow", ({ flow, run }) => link(flowAddress(flow, run), flow, run && make("span.faint", ` run ${run}`))],
  ["Manager", ({ managers }) => managers.join(", ")],
  ["State", ({ active }) => pill(active ? { label: `${count(active)} active`, tone: "good" } : { label: "no active job", tone: "plain" })],
  ["#Jobs", ({ jobs }) => count(jobs)],
  ["#Failed jobs", ({ failed }) => make(failed ? "span.bad" : "span", count(failed))],
  ["#Last change", ({ changed_at }) => dateTime(changed_at)],
];

export function show(flows) {
  if (!flows.total) {
    return [heading("Flows"), notice("start", "", make("p",
      "No flow yet. A flow is a manager with the jobs that it starts. Start one with ", make("code", "issuary run MANAGER.py"), "."))];
  }
  return [heading("Flows"), card("flows", null, table(COLUMNS, flows.rows, ({ flow, run }) => `${flow} ${run}`), pager(flows))];
}
