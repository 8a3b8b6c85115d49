// Everything from the server enters the page as a text node, never as markup.
const COLOURS = ["#868e96", "#3b5bdb", "#0ca678", "#f08c00", "#ae3ec9", "#1098ad", "#e03131", "#74b816"];
const POINTS = 60;
const byId = (id) => document.getElementById(id);
const count = (value) => Math.round(value).toLocaleString("en");
const short = new Intl.NumberFormat("en", { notation: "compact" }).format;
const total = (rows, field) => rows.reduce((sum, row) => sum + row[field], 0);
const colour = (position) => COLOURS[position % COLOURS.length];

function make(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  node.append(...children.filter((child) => child !== null && child !== undefined));
  return node;
}

function draw(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function coloured(node, value) {
  node.style.setProperty("--colour", value);
  return node;
}

function period(seconds) {
  if (seconds === null) return "–";
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([least]) => seconds >= least) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

// A title that starts with # heads a column of numbers.
function table(titles, rows, ifEmpty) {
  if (!rows.length) return make("p.faint", ifEmpty);
  const cell = (tag) => (content, n) => make(titles[n][0] === "#" ? `${tag}.number` : tag, content);
  const head = make("tr", ...titles.map((title) => title.replace("#", "")).map(cell("th")));
  return make("table", head, ...rows.map((row) => make("tr", ...row.map(cell("td")))));
}

function statePill(instances) {
  const troubled = instances.find((instance) => instance.problem);
  if (troubled) return make("span.pill.bad", `${troubled.state}: ${troubled.problem}`);
  const running = instances.some((instance) => instance.state === "running");
  return make(running ? "span.pill.good" : "span.pill", running ? "running" : "stopped");
}

function flowNode(stage, position) {
  const own = stage.instances;
  const title = make("div", make("b", stage.name), own.length > 1 ? make("small", ` × ${own.length}`) : null);
  const kind = `article.card.node.${stage.after.length ? "fed" : ""}.${total(own, "records_per_second") ? "flowing" : ""}`;
  if (stage.kind === "script") return coloured(make(kind, title, make("p.faint", "A script, with no records of its own")), colour(position));
  const figures = ["read", "duplicates", "filtered", "rejected", "queued"].flatMap((field) => [
    make("dt", field),
    make(field === "rejected" && total(own, field) ? "dd.bad" : "dd", count(total(own, field))),
  ]);
  const written = [make("div.figure", count(total(own, "written"))), make("div.faint", `written to ${stage.writes}`)];
  return coloured(make(kind, title, ...written, make("dl", ...figures), make("div", statePill(own))), colour(position));
}

function showFlow(stages) {
  const depth = (stage, seen = []) =>
    Math.max(0, ...stages.filter((other) => stage.after.includes(other.name) && !seen.includes(other))
      .map((other) => 1 + depth(other, [...seen, stage])));
  const steps = [];
  stages.forEach((stage, position) => (steps[depth(stage)] ??= make("div.step")).append(flowNode(stage, position)));
  byId("flow").replaceChildren(...steps.filter(Boolean));
}

function plot(id, series, [start, end], label) {
  const shown = series.filter((one) => one.values.some((value) => value !== null));
  if (!shown.length) return byId(id).replaceChildren(make("p.faint", "Nothing yet."));
  const highest = Math.max(id === "duplicates" ? 0.1 : 2, ...shown.flatMap((one) => one.values));
  const unit = 10 ** Math.floor(Math.log10(highest));
  const top = [1, 2, 4, 6, 8, 10].map((step) => step * unit).find((step) => step >= highest);
  const x = (n) => 42 + (n * 350) / (POINTS - 1);
  const y = (value) => 132 - (120 * value) / top;
  const time = (at) => new Date(1000 * at).toLocaleTimeString("en-GB");
  const grid = [0, top / 2, top].flatMap((value) => [
    draw("line", { x1: 42, x2: 392, y1: y(value), y2: y(value) }),
    draw("text", { x: 35, y: y(value) + 4, "text-anchor": "end" }, label(value)),
  ]);
  const lines = shown.map(({ values, colour }) => {
    const points = values.flatMap((value, n) => (value === null ? [] : `${x(n)},${y(value)}`));
    return draw("path", { d: `M${points.join("L")}h0.01`, stroke: colour });
  });
  const times = [draw("text", { x: 42, y: 149 }, time(start)), draw("text", { x: 392, y: 149, "text-anchor": "end" }, time(end))];
  byId(id).replaceChildren(
    draw("svg", { viewBox: "0 0 400 156", role: "img", "aria-label": id }, ...grid, ...lines, ...times),
    make("div.legend", ...shown.map((one) => coloured(make("span", one.name), one.colour))),
  );
}

function showPlots(stages, instances) {
  const times = instances.flatMap((instance) => instance.samples.map(([at]) => at));
  const end = times.reduce((a, b) => Math.max(a, b), 0);
  const start = Math.max(end - 1500, times.reduce((a, b) => Math.min(a, b), end - 10));
  const moments = Array.from({ length: POINTS }, (_, n) => start + ((end - start) * n) / (POINTS - 1));
  const step = (end - start) / (POINTS - 1);
  // A sample covers the seconds before its time, and counts for a moment by how much of that moment's step it covers.
  const average = (instance, at, value) => instance.samples.reduce((sum, sample) => {
    const overlap = Math.min(at, sample[0]) - Math.max(at - step, sample[0] - sample[1]);
    return overlap > 0 ? sum + (value(sample) * overlap) / step : sum;
  }, 0);
  const byStage = (value) => stages.map((stage, position) => ({
    name: stage.name,
    colour: colour(position),
    values: moments.map((at) => stage.instances.some((instance) => instance.samples.length)
      ? stage.instances.reduce((sum, instance) => sum + average(instance, at, value), 0) : null),
  }));
  plot("throughput", byStage(([, seconds, read]) => read / seconds), [start, end], short);
  plot("backlog", byStage(([, , , waiting]) => waiting), [start, end], short);

  // A record passes several stages, so a source's rate is all their repeats over the most that one of them has read.
  const sources = [...new Set(instances.flatMap((i) => i.samples.flatMap((sample) => Object.keys(sample[4]))))].sort();
  const rate = (source, at) => {
    const counts = stages.map((stage) => stage.instances.flatMap((instance) => instance.samples)
      .filter((sample) => sample[0] <= at + 0.01 && Object.hasOwn(sample[4], source)).map((sample) => sample[4][source]));
    const read = Math.max(...counts.map((pairs) => total(pairs, 0)));
    return read ? Math.min(1, total(counts.flat(), 1) / read) : null;
  };
  const rates = sources.slice(0, 7).map((source, n) => (
    { name: source || "no source", colour: colour(n + 1), values: moments.map((at) => rate(source, at)) }));
  plot("duplicates", rates, [start, end], (value) => `${Math.round(100 * value)}%`);
}

function showStages({ name, stages, instances }) {
  for (const stage of stages) stage.instances = instances.filter((instance) => instance.stage === stage.name);
  const troubled = instances.filter((instance) => instance.problem).length;
  const running = instances.filter((instance) => instance.state === "running").length;
  byId("name").textContent = name;
  Object.assign(byId("health"), {
    hidden: !instances.length,
    className: `pill ${troubled ? "bad" : running ? "good" : ""}`,
    textContent: `${running} of ${instances.length} running${troubled ? `, ${troubled} with a problem` : ""}`,
  });
  showFlow(stages);
  showPlots(stages, instances);
  const fields = ["read", "written", "duplicates", "filtered", "rejected", "queued", "records_per_second", "inputs_waiting"];
  const titles = ["#Read", "#Written", "#Duplicates", "#Filtered", "#Rejected", "#Queued", "#A second", "#Waiting"];
  const rows = instances.map((one) => [
    one.stage, one.slot ?? "", statePill([one]), ...fields.map((field) => count(one[field])),
    period(one.oldest_waiting_secs), count(one.ids_remembered), period(one.last_commit_secs_ago),
  ]);
  const all = ["Stage", "Slot", "State", ...titles, "#Oldest", "#Ids", "#Last commit"];
  byId("instances").replaceChildren(table(all, rows, "This project has no pipeline.toml. Write one with: issuary init"));
}

function showRejects(found) {
  const samples = (group) => make("div", ...group.samples.map((sample) =>
    make("div", make("small", `${sample.input}${sample.line ? `, line ${sample.line}` : ""} `), make("code", sample.original))));
  const rows = found.map(({ stage, group }) => [stage, count(group.count), group.reason, samples(group)]);
  byId("rejects").replaceChildren(table(["Stage", "#Recent", "Reason", "Samples"], rows, "None."));
}

async function openJob(job) {
  const { stats, log, items } = await ask(`job?key=${encodeURIComponent(job.key)}`);
  const part = (title, lines) => [make("h3", title), lines.length ? make("pre", lines.join("\n")) : make("p.faint", "None.")];
  byId("job-title").textContent = `${job.key} ${job.spider}`;
  byId("job-body").replaceChildren(
    ...part("First items", items),
    ...part("Stats", Object.entries(stats).map(([name, value]) => `${name}: ${value}`)),
    ...part("End of the log", log),
  );
  byId("job").showModal();
}

function showJobs(jobs) {
  const rows = jobs.map((job) => [
    Object.assign(make("button", job.key), { onclick: () => openJob(job) }),
    job.spider,
    make(`span.pill.${{ failed: "bad", running: "good" }[job.close_reason ?? job.state] ?? ""}`, job.close_reason ?? job.state),
    count(job.items ?? 0),
    count(job.errors ?? 0),
    make("div", ...(job.tags ?? []).map((tag) => make("span.pill", tag))),
    new Date(job.pending_time).toLocaleString("sv"),
  ]);
  const titles = ["Job", "Spider or script", "State", "#Items", "#Errors", "Tags", "Scheduled"];
  byId("jobs").replaceChildren(table(titles, rows, "None in the local cloud."));
}

async function ask(what) {
  const headers = { Authorization: `Basic ${btoa(`${encodeURIComponent(sessionStorage.key ?? "")}:`)}` };
  const reply = await fetch(`/page/${what}`, { headers }).catch(() => null);
  if (!reply?.ok) {
    const message = reply ? await reply.text() : "The server has stopped. These are the last figures that it gave.";
    throw Object.assign(new Error(message), { status: reply?.status });
  }
  return reply.json();
}

const shownLast = {};
async function update(what, show) {
  const answer = await ask(what);
  const text = JSON.stringify(answer);
  if (text !== shownLast[what]) show(answer);
  shownLast[what] = text;
}

async function refresh(round = 0) {
  const asked = [update("stages", showStages), update("jobs", showJobs), round % 3 ? null : update("rejects", showRejects)];
  const error = (await Promise.allSettled(asked)).find((outcome) => outcome.reason)?.reason;
  const isRefused = error?.status === 401;
  byId("login").hidden = !isRefused;
  byId("refused").hidden = !sessionStorage.key;
  document.querySelector("main").hidden = isRefused;
  Object.assign(byId("trouble"), { hidden: !error, textContent: error?.message ?? "" });
  if (!isRefused) setTimeout(refresh, 2000, round + 1);
}

byId("close").onclick = () => byId("job").close();
byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.key = byId("key").value.trim();
  refresh();
};
if (location.hash.startsWith("#key=")) {
  sessionStorage.key = location.hash.slice("#key=".length);
  history.replaceState(null, "", "/");
}
refresh();
