// Each source of each stage, with its latest rounds.
import { make } from "../dom.js";
import { card, choice, faint, heading, link, notice, pager, pill, searchBox, table } from "../parts.js";
import { ask } from "../server.js";
import { endOf, figureColumns, roundAddress, sourceAddress, sourceName } from "./round_parts.js";

export const section = "Rounds";
export const load = (path, query) => ask("rounds", query);

const recent = (row) => make("span.strip", row.recent.map(({ round, label, tone }) =>
  make(`a.${tone}`, { href: roundAddress({ ...row, round }), title: `Round ${round}: ${label}`, "aria-label": `Round ${round}: ${label}` })));

export function show(rounds, query) {
  if (!rounds.stages.length) {
    return [heading("Rounds"), notice("start", "", make("p",
      "No round has ended yet. A round is one complete crawl of a source, such as a run of ", make("code", "issuary up --until-idle"), "."))];
  }
  const columns = [
    ["Source", (row) => link(sourceAddress(row), sourceName(row.source))],
    ["Stage", (row) => row.instance],
    ["Recent rounds", recent],
    ["Latest", (row) => link(roundAddress(row), pill(row))],
    ["#Ended", endOf],
    ...figureColumns(rounds.rows),
  ];
  const stages = [["", "All stages"], ...rounds.stages.map((name) => [name, name])];
  return [heading("Rounds"), card("rounds", null,
    make("div.controls", choice("stage", "Stage", stages, query.stage, { start: null }), searchBox("Source", query.text, { start: null })),
    rounds.rows.length ? table(columns, rounds.rows, (row) => `${row.instance} ${row.source}`) : faint("No source matches."),
    pager(rounds))];
}
