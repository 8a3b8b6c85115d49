// One stage: its instances, its rejected records, and the end of its log.
import { stageAddress } from "../address.js";
import { downloadButton } from "../dialogs.js";
import { make } from "../dom.js";
import { count, counted, period } from "../format.js";
import { card, facts, faint, heading, link, logLine, pager, pill, table } from "../parts.js";
import { ask } from "../server.js";
import { FIGURES, crashNotes, plots, roundsInDoubt, unusableInputs } from "./stage_parts.js";

export const section = "Pipeline";
export const load = ([name], { start }) => Promise.all([ask("stage", { name }), ask("rejects", { stage: name, start })]);

function rejectedRecords(stage, rejects) {
  const sample = ({ input, line, original }) => make("div.sample", make("small", input, line && `, line ${count(line)}`, " "), make("code", original));
  const columns = [["#Records", (group) => count(group.count)], ["Reason", (group) => group.reason], ["Samples", (group) => group.samples.map(sample)]];
  const kept = `${counted(rejects.records, "record is", "records are")} kept in ${counted(rejects.files, "file")}, for ${counted(rejects.total, "reason")}.`;
  const gone = stage.rejected ? `None is kept. The ${count(stage.rejected)} of this stage's life have been retried or dropped.` : "None.";
  return card("rejects", "Rejected records",
    rejects.damaged.map((message) => make("p.bad", message)),
    !rejects.files ? faint(gone) : [
      make("div.controls",
        make("p", kept, rejects.uncounted_files > 0 && ` ${counted(rejects.uncounted_files, "file is", "files are")} still to be counted.`,
          " After a fix, run ", make("code", "issuary up --retry-rejects"), "."),
        downloadButton("rejects/download", { stage: stage.name }, `${stage.name}-rejected.jl`)),
      table(columns, rejects.rows, (group) => group.reason),
      pager(rejects),
    ]);
}

export function show([stage, rejects]) {
  const isIssuer = stage.kind !== "script";
  const columns = [
    ["Instance", (one) => one.name], ["State", pill], ...FIGURES,
    ["#Ids", (one) => count(one.ids_remembered)], ["#Last commit", (one) => period(one.last_commit_secs_ago)],
  ];
  const events = stage.events.map((event) => logLine(stage.count > 1 ? event : { ...event, origin: "" }));
  return [
    heading(stage.name, pill(stage)),
    roundsInDoubt(stage.instances),
    crashNotes(stage.instances),
    unusableInputs(stage.instances),
    card("about", null, facts([
      ["Script", make("code", stage.command[0])],
      ["Follows", stage.after.length ? make("span.pills", stage.after.map((name) => link(stageAddress(name), name))) : null],
      ["Reads", stage.reads], ["Writes", stage.writes],
    ])),
    isIssuer && card("instances", "Instances", table(columns, stage.instances, (one) => one.name)),
    plots(stage.plots),
    isIssuer && rejectedRecords(stage, rejects),
    card("events", "Latest log entries", events.length ? make("div.entries", events) : faint("None since the pipeline last started.")),
  ];
}
