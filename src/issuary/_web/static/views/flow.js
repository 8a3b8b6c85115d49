// One flow: each manager with its tasks or spiders, and the list of its jobs.
import { jobAddress } from "../address.js";
import { make } from "../dom.js";
import { count, counted } from "../format.js";
import { graph } from "../graph.js";
import { card, faint, heading, pill } from "../parts.js";
import { ask } from "../server.js";
import { jobList } from "./job_list.js";

export const section = "Flows";

const MANAGER = ""; // No task or spider has this name.

export async function load([flow], query) {
  const drawn = await ask("flow", { flow, run: query.run ?? "" });
  return { flow, jobs: await ask("jobs", { ...query, flow, run: drawn.run }), ...drawn };
}

const jobPill = ({ key, label, tone }) => make(`a.pill.${tone}`, { href: jobAddress(key), title: label, "aria-label": `${key}, ${label}` }, key);

function taskCard(task) {
  const more = task.count - task.jobs.length;
  return make(`article.card.node.${task.tone}`, make("h3", task.name),
    task.count > 0 && make("p.faint", counted(task.count, "job"), task.items > 0 && `, ${counted(task.items, "item")}`),
    make("div.pills.tries", task.jobs.map(jobPill), more > 0 && make("small", `and ${count(more)} more`)),
    make("div.pills", pill(task), task.retries > 0 && pill({ label: counted(task.retries, "retry", "retries"), tone: "warning" })));
}

function managerGraph({ name, job, cards, links }) {
  const own = make(`article.card.node.${job?.tone ?? "plain"}`, make("h3", name), make("p.faint", "The manager"),
    job && [make("div.pills.tries", jobPill(job)), make("div.pills", pill(job))]);
  const arrows = [
    ...cards.filter((task, n) => n === 0 || !links.some((link) => link.to === task.name)).map((task) => ({ from: MANAGER, to: task.name })),
    ...links.map(({ from, to, outcome }) => (outcome === "default" ? { from, to } : { from, to, kind: "detour", title: `After the outcome ${outcome}` })),
  ];
  const nodes = new Map([[MANAGER, own], ...cards.map((task) => [task.name, taskCard(task)])]);
  return make("section.manager", { "data-key": `manager ${name}` }, graph(name, nodes, arrows));
}

export function show({ flow, run, managers, undrawn_jobs, jobs }, query) {
  return [
    heading([flow, run && make("span.faint", ` run ${run}`)]),
    managers.map(managerGraph),
    undrawn_jobs > 0 && faint(`The drawing leaves out the oldest ${counted(undrawn_jobs, "job")}.`),
    card("jobs", "Jobs", jobList(jobs, query)),
  ];
}
