// One source of one stage, over its rounds.
import { make } from "../dom.js";
import { percent } from "../format.js";
import { card, heading, link, pill, table } from "../parts.js";
import { plot } from "../plot.js";
import { ask } from "../server.js";
import { endOf, figureColumns, roundAddress, sourceName } from "./round_parts.js";

export const section = "Rounds";
export const load = ([instance], { source }) => ask("source", { instance, source });

export function show({ rounds, filled }) {
  const [{ instance, source }] = rounds;
  const ends = [rounds[0], rounds.at(-1)].map((report) => `round ${report.round}`);
  const lines = (names, of) => names.map((name) => ({ name, values: rounds.map((report) => of(report)?.[name] ?? null) }));
  const columns = [
    ["Round", (report) => link(roundAddress(report), `Round ${report.round}`)],
    ["Verdict", pill],
    ["#Ended", endOf],
    ...figureColumns(rounds),
    ["Checks", (report) => (report.failures.length ? report.failures : report.incomplete).join("; ")],
  ];
  return [
    heading([sourceName(source), make("span.faint", ` in ${instance}`)]),
    make("section.plots",
      plot({ id: "volume", title: "Volume", unit: "records in a round", ends, lines: lines(["records", "rejected"], (report) => report) }),
      plot({ id: "filled", title: "Fields", unit: "how often each is filled", ends, label: percent, least: 1, rest: "steadier", ...filled }),
      rounds.some((report) => report.changes) &&
        plot({ id: "changes", title: "Changes", unit: "records in a round", ends, lines: lines(["new", "changed", "gone", "withheld"], (report) => report.changes) })),
    card("history", "Rounds", table(columns, rounds.toReversed(), (report) => report.round)),
  ];
}
