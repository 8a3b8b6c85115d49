// One round of one source, beside what is usual, and what a person can decide about it.
import { confirmed } from "../dialogs.js";
import { make } from "../dom.js";
import { count, counted, percent } from "../format.js";
import { button, card, facts, heading, link, notice, pill, table } from "../parts.js";
import { ask } from "../server.js";
import { CHANGES, capitalized, endOf, sourceAddress, sourceName } from "./round_parts.js";

export const section = "Rounds";
export const load = ([instance, round], { source }) => ask("round", { instance, round, source });

function decisions({ instance, source, round, outcome, records, changes }) {
  const decision = (action, consequence, kind) => {
    const verb = capitalized(action);
    const texts = { question: `${verb} round ${round} of ${sourceName(source)}?`, consequence, verb: `${verb} the round` };
    return button(verb, confirmed(texts, "decide", { instance, source, round, action }), kind);
  };
  const going = changes?.withheld ? `${counted(changes.withheld, "id")} will be delivered as gone. ` : "";
  return make("div.buttons", outcome === "held"
    ? [
        decision("release", `Its ${counted(records, "record")} will be passed on, and later rounds will be compared with it. This cannot be undone.`),
        decision("discard", `Its ${counted(records, "record")} will be dropped for good, and nothing of it is published.`, "danger"),
      ]
    : decision("accept", `${going}Later rounds will be compared with this one. This cannot be undone.`));
}

function checks({ failures, incomplete, trouble, tone }) {
  const reasons = failures.length ? failures : incomplete;
  return (trouble || reasons.length > 0) && notice("checks", tone,
    trouble ? make("p", trouble) : [make("h2", failures.length ? "Failed checks" : "Incomplete"), make("ul", reasons.map((reason) => make("li", reason)))]);
}

function fields({ fields: names, filled, usual, changes }) {
  const share = (shares, name) => (Object.hasOwn(shares, name) ? shares[name] : 0);
  const bar = (name) => make("span.bar", make("span", { style: `width: ${percent(share(filled, name))}` }));
  const columns = [
    ["Field", (name) => make("code", name)],
    ["#Filled", (name) => [percent(share(filled, name)), bar(name)]],
    usual && ["#Usually", (name) => percent(share(usual.filled, name))],
    changes && ["#Changed in", (name) => counted(share(changes.changed_fields, name), "record")],
  ];
  return names.length > 0 && card("fields", "Fields", table(columns.filter(Boolean), names, (name) => name));
}

export function show(report, query, { allows_actions }) {
  const { round, source, instance, usual, changes } = report;
  return [
    heading([`Round ${round} `, make("span.faint", `of ${sourceName(source)}`)], pill(report), allows_actions && report.in_doubt && decisions(report)),
    checks(report),
    card("about", null, facts([
      ["All its rounds", link(sourceAddress(report), `${sourceName(source)} in ${instance}`)],
      ["Ended", endOf(report)],
      ["Records", count(report.records)],
      usual && ["Usually", count(usual.records)],
      ["Rejected", count(report.rejected)],
      ...(changes ? CHANGES.map((name) => [capitalized(name), count(changes[name])]) : []),
    ])),
    fields(report),
  ];
}
