// The page's life: the key, the view that the address names, and asking again while it is open.
import { address, here } from "./address.js";
import { runDialog } from "./dialogs.js";
import { make, update } from "./dom.js";
import { period } from "./format.js";
import { drawArrows } from "./graph.js";
import { button, link, notice, pill } from "./parts.js";
import { ask, storeKey, storedKey } from "./server.js";
import * as flow from "./views/flow.js";
import * as flows from "./views/flows.js";
import * as job from "./views/job.js";
import * as jobs from "./views/jobs.js";
import * as pipeline from "./views/pipeline.js";
import * as round from "./views/round.js";
import * as rounds from "./views/rounds.js";
import * as source from "./views/source.js";
import * as stage from "./views/stage.js";
import * as trace from "./views/trace.js";

// A view has a `section` of the bar, `load(path, query)`, and `show(answer, query, summary)`.
const VIEWS = new Map(Object.entries({ pipeline, stage, jobs, job, flows, flow, rounds, source, round, trace }));
const SECTIONS = { Pipeline: [], Rounds: ["rounds"], Jobs: ["jobs"], Flows: ["flows"], Trace: ["trace"] };
const PAUSE_MS = 2000;
const STALE_AFTER_MS = 7000;
const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");

/** Asks again and again, and keeps the last answer. A refusal is an answer too, but silence is not. */
class Poller {
  constructor(load) {
    Object.assign(this, { load, turn: 0, answeredAt: Date.now() });
  }

  async poll() {
    clearTimeout(this.timer);
    const [turn, began] = [++this.turn, Date.now()];
    const outcome = await this.load().then((answer) => ({ answer, error: null }), (error) => ({ error }));
    if (turn !== this.turn) return;
    Object.assign(this, outcome, outcome.error && !outcome.error.status ? {} : { answeredAt: Date.now() });
    // A slow question is asked less often, and none while nobody can see the answer.
    const pause = Math.max(PAUSE_MS, Math.min(2 * (Date.now() - began), STALE_AFTER_MS / 2));
    if (this.error?.status !== 401) this.timer = setTimeout(() => document.hidden || this.poll(), pause);
    render();
  }
}

const viewNamed = ({ path: [name = "pipeline"] }) => VIEWS.get(name);
const summary = new Poller(() => ask("summary"));
const content = new Poller(async () => {
  const place = here();
  if (!viewNamed(place)) throw Object.assign(new Error("The page has no such view."), { status: 404 });
  return { place, data: await viewNamed(place).load(place.path.slice(1), place.query) };
});

function showBar({ name = "", label, tone, allows_actions, has_cloud }) {
  const section = ([title, path]) => make("a", { href: address(path), "aria-current": viewNamed(here())?.section === title && "page" }, title);
  update(byId("bar"), [
    make("a.brand", { href: address([]) }, "Issuary ", make("span", name)),
    summary.answer && make("nav", { "aria-label": "Sections" }, Object.entries(SECTIONS).map(section)),
    make("div.status",
      label && make("a", { id: "health", href: address([]) }, pill({ label, tone })),
      allows_actions && has_cloud && button("Run a job", () => runDialog(), "primary")),
  ]);
}

function showContent() {
  const { answer, error } = content;
  if (error?.status) return update(main, [notice("refusal", "bad", make("pre", error.message), link(address([]), "To the pipeline"))]);
  // Until another view has come, the one before must not pass for it.
  if (answer?.place.path.join("/") !== here().path.join("/")) return update(main, [make("p.faint", "Loading…")]);
  update(main, viewNamed(answer.place).show(answer.data, answer.place.query, summary.answer ?? {}).flat());
  drawArrows();
}

function showStaleness() {
  const age = Date.now() - Math.min(summary.answeredAt, content.answeredAt);
  const silence = [summary.error, content.error].find((error) => error && !error.status);
  const isStale = byId("login").hidden && !document.hidden && Boolean(silence || age > STALE_AFTER_MS);
  const text = `${silence?.message ?? "The server is slow to answer."} These figures are ${period(age / 1000)} old.`;
  document.body.classList.toggle("stale", isStale);
  Object.assign(byId("trouble"), { hidden: !isStale, textContent: text });
}

function render() {
  const isRefused = [summary.error, content.error].some((error) => error?.status === 401);
  const wasAsking = !byId("login").hidden;
  byId("login").hidden = !isRefused;
  byId("refused").hidden = !storedKey();
  main.hidden = isRefused;
  if (isRefused && !wasAsking) byId("key").focus();
  showBar(isRefused ? {} : (summary.answer ?? {}));
  if (!isRefused) showContent();
  showStaleness();
  document.title = [main.querySelector("h1")?.textContent, summary.answer?.name, "Issuary"].filter(Boolean).join(" · ");
}

function refresh() {
  summary.poll();
  content.poll();
}

let shownPath;
function followAddress() {
  if (location.hash.startsWith("#key=")) {
    storeKey(location.hash.slice("#key=".length));
    history.replaceState(null, "", location.pathname);
  }
  refresh();
  if (shownPath !== (shownPath = here().path.join("/")) && !main.hidden) {
    content.error = content.error?.status ? null : content.error;
    render();
    scrollTo(0, 0);
  }
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  storeKey(byId("key").value);
  refresh();
};
addEventListener("hashchange", followAddress);
addEventListener("acted", refresh);
addEventListener("resize", drawArrows);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(showStaleness, 1000);
followAddress();
