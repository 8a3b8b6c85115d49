// Line plots with a legend.
import { draw, make } from "./dom.js";
import { compact } from "./format.js";
import { faint } from "./parts.js";

const COLOURS = 6;
const [LEFT, RIGHT, TOP, BOTTOM] = [42, 392, 12, 132];
const coloursByPalette = new Map();

/** A name keeps its colour for as long as it is drawn. Plots with the same palette agree where they can. */
function coloursFor(palette, names) {
  if (!coloursByPalette.has(palette)) coloursByPalette.set(palette, new Map());
  const [known, taken] = [coloursByPalette.get(palette), new Set()];
  const unplaced = names.filter((name) => !known.has(name) || taken.has(known.get(name)) || !taken.add(known.get(name)));
  for (const name of unplaced) {
    const free = [...Array(COLOURS).keys()].filter((colour) => !taken.has(colour));
    known.set(name, free.find((colour) => ![...known.values()].includes(colour)) ?? free[0]);
    taken.add(known.get(name));
  }
  return known;
}

function roundTop(highest) {
  const unit = 10 ** Math.floor(Math.log10(highest));
  return [1, 2, 4, 6, 8, 10].map((step) => step * unit).find((step) => step >= highest);
}

/** A line has a `name` and `values`, in which null is a gap. `ends` are the labels of the first and the last value. */
export function plot({ id, title, unit, lines, others = 0, rest = "lower", ends, palette = id, label = compact, least = 2 }) {
  const figure = (...children) =>
    make("figure.card.plot", { id, "data-key": id }, make("figcaption", title, " ", make("small", unit)), children);
  if (!lines.length) return figure(faint("Nothing in this time."));
  const top = roundTop(Math.max(least, ...lines.flatMap((line) => line.values)));
  const colours = coloursFor(palette, lines.map((line) => line.name));
  const x = (n, { length }) => (length < 2 ? RIGHT : LEFT + (n * (RIGHT - LEFT)) / (length - 1)).toFixed(1);
  const y = (value) => +(BOTTOM - ((BOTTOM - TOP) * value) / top).toFixed(1);
  const grid = [0, top / 2, top].map((value) => [
    draw("line", { x1: LEFT, x2: RIGHT, y1: y(value), y2: y(value) }),
    draw("text", { x: LEFT - 7, y: y(value) + 4, "text-anchor": "end" }, label(value)),
  ]);
  const paths = lines.map(({ name, values }) => {
    const isKnown = (n) => (values[n] ?? null) !== null;
    const point = (value, n) => `${isKnown(n - 1) ? "L" : "M"}${x(n, values)},${y(value)}`;
    const dot = (value, n) => isKnown(n) && !isKnown(n - 1) && !isKnown(n + 1) && draw("circle", { cx: x(n, values), cy: y(value), r: 3 });
    const d = values.map((value, n) => (isKnown(n) ? point(value, n) : "")).join("");
    return draw(`g.colour${colours.get(name)}`, { "data-key": name }, draw("title", name), draw("path", { d }), values.map(dot));
  });
  const times = [draw("text", { x: LEFT, y: 149 }, ends[0]), draw("text", { x: RIGHT, y: 149, "text-anchor": "end" }, ends[1])];
  const entry = ({ name, values }) => make(`span.colour${colours.get(name)}`, { "data-key": name },
    name, " ", make("b", label(values.findLast((value) => value !== null))));
  return figure(
    draw("svg", { viewBox: "0 0 400 156", role: "img", "aria-label": title }, grid, paths, times),
    make("div.legend", lines.map(entry), others > 0 && make("small", `and ${others} ${rest}`)));
}
