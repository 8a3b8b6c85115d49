// The pieces that several views are made of.
import { hereWith } from "./address.js";
import { make } from "./dom.js";
import { count, dateTime } from "./format.js";

const LEVELS = [[50, "CRITICAL", "bad"], [40, "ERROR", "bad"], [30, "WARNING", "warning"], [20, "INFO"], [-Infinity, "DEBUG"]];

export const pill = ({ label, tone }) => make(`span.pill.${tone}`, label);
export const link = (href, ...children) => make("a", { href }, children);
export const faint = (...children) => make("p.faint", children);
export const button = (label, onclick, kind = "") => make(`button.${kind}`, { type: "button", onclick }, label);

/** A long one shows its end, where the exception is. */
export const traceback = (text) => make("pre.from-end", make("span", text));

export function heading(title, ...beside) {
  return make("div.heading", { "data-key": "heading" }, make("h1", title), beside);
}

export function card(id, title, ...children) {
  return make("section.card", { id, "data-key": id }, title && make("h2", title), children);
}

export function notice(id, tone, ...children) {
  return make(`section.card.notice.${tone}`, { id, "data-key": id }, children);
}

/** Pairs of a name and a value. Those without a value are left out. */
export function facts(pairs, kind = "facts") {
  const known = pairs.filter((pair) => pair && pair[1] !== null && pair[1] !== undefined && pair[1] !== "");
  return make(`dl.${kind}`, known.map(([name, value]) => make("div", { "data-key": name }, make("dt", name), make("dd", value))));
}

/** A column is a title, which starts with # for numbers, and a function of a row. On a phone, each row is a block. */
export function table(columns, rows, keyOf) {
  const cell = (tag, title) => (title.startsWith("#") ? `${tag}.number` : tag);
  const label = (title) => title.replace(/^#/, "");
  const line = (row) => make("tr", { "data-key": keyOf(row) },
    columns.map(([title, value]) => make(cell("td", title), { "data-label": label(title) }, value(row))));
  const head = make("tr", columns.map(([title]) => make(cell("th", title), { scope: "col" }, label(title))));
  return make("div.table", make("table", make("thead", head), make("tbody", rows.map(line))));
}

export function step(label, href) {
  return make("a.button", { "data-key": label, href: href || null, "aria-disabled": !href && "true" }, label);
}

/** For a list that the server gives in pages of 50 rows. */
export function pager({ rows, start, total }) {
  const size = 50;
  if (total <= size && !start) return null;
  const range = rows.length ? `${count(start + 1)}–${count(start + rows.length)}` : "None";
  return make("nav.pager", { "aria-label": "Pages" },
    make("span.faint", `${range} of ${count(total)}`),
    step("Previous", start > 0 && hereWith({ start: Math.max(0, start - size) || null })),
    step("Next", start + size < total && hereWith({ start: start + size })));
}

/** Links of which one is the present choice. Each is its label, its address, and whether it is chosen. */
export function tabs(name, choices) {
  const tab = ([label, href, isChosen]) => make("a", { href, "aria-current": isChosen && "true" }, label);
  return make("nav.tabs", { "aria-label": name }, choices.map(tab));
}

let typing;

/** It sets the parameter `text` once typing pauses. `reset` has the parameters that then lose their meaning. */
export function searchBox(label, value, reset) {
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && location.replace(hereWith({ ...reset, text: target.value || null })), 250);
  };
  return make("input", { type: "search", "aria-label": label, placeholder: label, value: value ?? "", oninput });
}

/** Options are pairs of a value and its label. */
export function choice(name, label, options, chosen, reset) {
  const onchange = ({ target }) => location.assign(hereWith({ ...reset, [name]: target.value || null }));
  const option = ([value, text]) => make("option", { value, selected: value === (chosen ?? "") }, text);
  return make("select", { "aria-label": label, onchange }, options.map(option));
}

export function logLine({ number, time, level, origin, message, cut }) {
  const [, name, tone = ""] = LEVELS.find(([least]) => level >= least);
  return make(`div.entry.${tone}`, { "data-key": number ?? `${time} ${origin}` },
    make("time", dateTime(time)), make("span.level", name),
    make("span.message", origin && make("span.faint", `${origin} `), message, cutNote(cut)));
}

export const cutNote = (cut) => cut > 0 && make("em", ` … and ${count(cut)} more characters, which the download has.`);
