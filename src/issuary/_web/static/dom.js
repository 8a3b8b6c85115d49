// Building and updating the document. Whatever the server says enters as a text node or an attribute, never as markup.
const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit"];

function filled(node, classes, parts) {
  if (classes.some(Boolean)) node.setAttribute("class", classes.filter(Boolean).join(" "));
  for (const part of parts.flat(Infinity)) {
    if (part === null || part === undefined || part === false || part === "") continue;
    if (part instanceof Node || typeof part !== "object") node.append(part);
    else for (const [name, value] of Object.entries(part)) set(node, name, value);
  }
  return node;
}

function set(node, name, value) {
  if (HANDLERS.includes(name)) node[name] = value;
  else if (name === "style") node.style.cssText = value; // The page's policy forbids setting the attribute.
  else if (value !== false && value !== null && value !== undefined) node.setAttribute(name, value === true ? "" : value);
}

/** An element, as in `make("a.pill", { href }, "text")`. Objects are attributes, and all else are children. */
export function make(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  return filled(document.createElement(tag), classes, parts);
}

/** The same for SVG. */
export function draw(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  return filled(document.createElementNS(SVG, tag), classes, parts);
}

const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

/** Give the parent these children, but keep the nodes that it has, so that focus, selection and scrolling stay. */
export function update(parent, children) {
  const spare = Map.groupBy(parent.childNodes, kindOf);
  const wanted = children.filter(Boolean).map((child) => {
    const kept = spare.get(kindOf(child))?.shift();
    return kept ? updated(kept, child) : child;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function updated(node, model) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== model.data) node.data = model.data;
    return node;
  }
  if (model.hasAttribute("data-left-alone")) return node;
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) set(node, name, value);
  }
  for (const name of HANDLERS) node[name] = model[name];
  const value = model.matches("input, select") && node !== document.activeElement ? model.value : undefined;
  update(node, [...model.childNodes]);
  if (value !== undefined) node.value = value;
  return node;
}
