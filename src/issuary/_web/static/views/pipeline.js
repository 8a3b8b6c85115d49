// The whole pipeline: what needs a person, the stages as they feed each other, and their figures.
import { stageAddress } from "../address.js";
import { make } from "../dom.js";
import { count, counted } from "../format.js";
import { graph } from "../graph.js";
import { card, facts, link, notice, pill, table } from "../parts.js";
import { ask } from "../server.js";
import { FIGURES, crashNotes, plots, roundsInDoubt, unusableInputs } from "./stage_parts.js";

export const section = "Pipeline";
export const load = () => ask("pipeline");

function stageCard(stage) {
  const title = make("h3", stage.name, stage.count > 1 && make("small", ` × ${stage.count}`));
  const state = make("div.pills", pill(stage), stage.crashes > 0 && pill({ label: counted(stage.crashes, "crash", "crashes"), tone: "warning" }));
  const node = (...children) => make(`a.card.node.${stage.tone}`, { href: stageAddress(stage.name) }, title, children, state);
  if (stage.kind === "script") return node(make("p.faint", "A script, with no records of its own"));
  const ifAny = ["created", "duplicates", "filtered", "rejected", "queued"].filter((field) => stage[field]);
  return node(
    make("div.figure", count(stage.written)),
    make("p.faint", `written to ${stage.writes}`),
    facts([...["read", ...ifAny].map((field) => [field, count(stage[field])]), ["inputs waiting", count(stage.inputs_waiting)]], "figures"));
}

function howToStart(stages) {
  if (!stages.length) return notice("start", "", make("p", "This project has no pipeline.toml. Write one with ", make("code", "issuary init"), "."));
  return stages.every((stage) => stage.label === "not started") &&
    notice("start", "", make("p", "This pipeline has not run yet. Start it with ", make("code", "issuary up"), "."));
}

export function show({ stages, notes, faults, plots: figures }) {
  const links = stages.flatMap(({ name, after, records_per_second }) =>
    after.map((from) => ({ from, to: name, kind: records_per_second ? "flowing" : "" })));
  const columns = [["Stage", (stage) => link(stageAddress(stage.name), stage.name)], ["State", pill], ...FIGURES];
  return [
    howToStart(stages),
    faults.length > 0 && notice("faults", "bad", make("h2", "The last run ended with faults"), make("ul", faults.map((fault) => make("li", fault)))),
    roundsInDoubt(notes),
    crashNotes(notes),
    unusableInputs(notes),
    stages.length > 0 && [
      make("section", { id: "stages", "data-key": "stages" }, graph("The pipeline", new Map(stages.map((stage) => [stage.name, stageCard(stage)])), links)),
      plots(figures),
      card("totals", "Totals", table(columns, stages, (stage) => stage.name)),
    ].filter(Boolean),
  ];
}
