// What the views of rounds have in common.
import { address } from "../address.js";
import { count, dateTime } from "../format.js";

export const CHANGES = ["new", "changed", "unchanged", "gone", "withheld"];
export const sourceName = (source) => source || "no source";
export const endOf = (report) => dateTime(Date.parse(report.ended_at));
export const capitalized = (word) => word[0].toUpperCase() + word.slice(1);

export const sourceAddress = ({ instance, source }) => address(["source", instance], { source: source || null });
export const roundAddress = ({ instance, source, round }) => address(["round", instance, round], { source: source || null });

/** The columns of changes are left out if none of the reports has any. */
export function figureColumns(reports) {
  const change = (name) => [`#${capitalized(name)}`, ({ changes }) => (changes ? count(changes[name]) : "")];
  return [
    ["#Records", (report) => count(report.records)],
    ["#Rejected", (report) => count(report.rejected)],
    ...(reports.some((report) => report.changes) ? CHANGES.map(change) : []),
  ];
}
