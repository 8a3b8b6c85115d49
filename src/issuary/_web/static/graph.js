// Cards with arrows between them. The browser lays the cards out, in columns or on a phone in one, and the arrows follow.
import { draw, make, update } from "./dom.js";

/** Each name's column and row, in an order in which arrows lead onward. An arrow that closes a circle does not count. */
function places(names, links) {
  const onward = Map.groupBy(links, (link) => link.from);
  const targets = new Set(links.map((link) => link.to));
  const [seen, order] = [new Set(), []];
  const visit = (name) => {
    if (seen.has(name)) return;
    seen.add(name);
    for (const { to } of (onward.get(name) ?? []).toReversed()) visit(to);
    order.unshift(name);
  };
  [...names.filter((name) => !targets.has(name)).reverse(), ...names].forEach(visit);

  const [backward, placed, lastRows] = [Map.groupBy(links, (link) => link.to), new Map(), []];
  for (const name of order) {
    const before = (backward.get(name) ?? []).map((link) => placed.get(link.from)).filter(Boolean);
    const column = Math.max(0, ...before.map((place) => place.column)) + 1;
    // A new chain starts below all others, and a card stays level with the one that leads to it.
    const level = before.length ? Math.min(...before.map((place) => place.row)) : Math.max(0, ...lastRows.filter(Boolean)) + 1;
    lastRows[column] = Math.max(level, (lastRows[column] ?? 0) + 1);
    placed.set(name, { column, row: lastRows[column] });
  }
  return placed;
}

/** `cards` maps names to elements. A link has `from` and `to`, and perhaps a `kind` for its style and a `title`. */
export function graph(label, cards, links) {
  const placed = [...places([...cards.keys()], links)].map(([name, { column, row }]) => {
    const card = cards.get(name);
    card.dataset.key = name;
    card.style.cssText = `--column: ${column}; --row: ${row}`;
    return card;
  });
  const arrows = draw("svg.arrows", { "data-left-alone": true, "aria-hidden": "true" });
  const grid = make("div.graph", { "data-links": JSON.stringify(links) }, arrows, placed);
  return make("div.scroller", { role: "group", "aria-label": label }, grid);
}

const boxOf = ({ offsetLeft: left, offsetTop: top, offsetWidth: width, offsetHeight: height }) =>
  ({ left, top, right: left + width, bottom: top + height, x: left + width / 2, y: top + height / 2 });

/** The line, and the direction in degrees in which it arrives. */
function route(from, to, isOneColumn) {
  if (isOneColumn) {
    if (to.top > from.bottom && to.top - from.bottom < 40) return [[from.x, from.bottom], [], [to.x, to.top], 90];
    const [start, end] = [from.y + 10, to.y - 10];
    return [[from.left, start], [from.left - 24, start, to.left - 24, end], [to.left, end], 0];
  }
  const gap = to.left - from.right;
  if (gap > 0 && (gap < 80 || from.top !== to.top)) {
    return [[from.right, from.y], [from.right + gap / 2, from.y, to.left - gap / 2, to.y], [to.left, to.y], 0];
  }
  // Back, or past other cards: over the top.
  const [start, end, top] = [from.x + 12, to.x - 12, Math.min(from.top, to.top) - 22];
  return [[start, from.top], [start, top, end, top], [end, to.top], 90];
}

/** Call this after the cards have changed or moved. */
export function drawArrows() {
  for (const grid of document.querySelectorAll(".graph")) {
    const boxes = new Map([...grid.querySelectorAll(":scope > .node")].map((card) => [card.dataset.key, boxOf(card)]));
    const isOneColumn = getComputedStyle(grid).display === "flex";
    update(grid.querySelector(".arrows"), JSON.parse(grid.dataset.links).map(({ from, to, kind = "", title }) => {
      const [start, bends, end, angle] = route(boxes.get(from), boxes.get(to), isOneColumn);
      return draw(`g.${kind}`, { "data-from": from, "data-to": to }, title && draw("title", title),
        draw("path.line", { d: `M${start}${bends.length ? `C${bends} ` : "L"}${end}` }),
        draw("path.head", { d: "M0,0L-7,-4L-7,4Z", transform: `translate(${end}) rotate(${angle})` }));
    }));
  }
}
