// The dialogs of actions. One stays open until its action has worked, and shows why it has not.
import { jobAddress } from "./address.js";
import { make } from "./dom.js";
import { asText } from "./format.js";
import { button } from "./parts.js";
import { act, download } from "./server.js";

function open(title, body, { verb, kind = "primary", leave = "Close", work }) {
  const complaint = make("p.bad.complaint", { role: "alert" });
  const proceed = verb && make(`button.${kind}`, verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    proceed.disabled = true;
    try {
      const answer = await work(new FormData(event.target));
      dialog.close();
      if (answer?.message) open("Done", make("p.answer", answer.message), {});
      dispatchEvent(new Event("acted"));
    } catch (error) {
      complaint.textContent = error.message;
      proceed.disabled = false;
    }
  };
  // The button that leaves comes first, so that a stray Enter destroys nothing.
  const buttons = make("div.buttons", button(leave, () => dialog.close()), proceed);
  const dialog = make("dialog", { "aria-label": title }, make("form", { onsubmit }, make("h2", title), body, complaint, buttons));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return complaint;
}

// A question about one view must not be left standing over another.
addEventListener("hashchange", () => document.querySelector("dialog")?.close());

/** Ask before an action that cannot be undone. */
export function confirmed({ question, consequence, verb, kind = "danger" }, action, details) {
  return () => open(question, make("p", consequence), { verb, kind, leave: "Go back", work: () => act(action, details) });
}

export function downloadButton(view, query, name) {
  const complain = (error) => open("The download failed", make("p", error.message), {});
  return button("Download", () => download(view, query, name).catch(complain));
}

const asLines = (values = {}) => Object.entries(values).map(([name, value]) => `${name}=${asText(value)}`).join("\n");
const linesOf = (text) => text.split(/\r?\n/).filter((line) => line.trim());

function pairsIn(text) {
  return Object.fromEntries(linesOf(text).map((line) => {
    const [, name, value] = line.match(/^\s*([^=\s]+)\s*=(.*)$/s) ?? [];
    if (!name) throw new Error(`“${line}” is not NAME=VALUE.`);
    return [name, value];
  }));
}

/** The form for a new job, which starts as a copy of `like`. */
export async function runDialog(like = {}) {
  const field = (label, control) => make("label", label, control);
  const area = (name, placeholder, text) => make("textarea", { name, placeholder, rows: 3, spellcheck: "false" }, text);
  const spider = make("select", { name: "spider", required: true }, like.spider && make("option", like.spider));
  const ofSpider = field("Arguments, one on a line", area("arguments", "category=kettles", asLines(like.arguments)));
  const ofScript = field("Command line", make("input", { name: "command_line", value: like.command_line }));
  spider.onchange = () => (ofScript.hidden = !(ofSpider.hidden = spider.value.startsWith("py:")));
  spider.onchange();
  const work = async (form) => {
    const { key } = await act("run", {
      spider: form.get("spider"),
      arguments: ofSpider.hidden ? {} : pairsIn(form.get("arguments")),
      command_line: form.get("command_line"),
      settings: pairsIn(form.get("settings")),
      tags: form.get("tags").split(",").map((tag) => tag.trim()).filter(Boolean),
    });
    location.assign(jobAddress(key));
  };
  const complaint = open("Run a job", [
    field("Spider or script", spider), ofSpider, ofScript,
    field("Scrapy settings, one on a line", area("settings", "LOG_LEVEL=DEBUG", asLines(like.settings))),
    field("Tags, with commas between them", make("input", { name: "tags" })),
  ], { verb: "Run", work });
  try {
    const names = await act("spiders");
    spider.replaceChildren(...names.map((name) => make("option", { selected: name === like.spider }, name)));
    spider.onchange();
  } catch (error) {
    complaint.textContent = error.message;
  }
}
