// The runs, and the words for them. Text reaches the page only as textContent or on the canvas.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);

// An element. Strings become text, lists are spread, and what is false or empty is left out.
function make(tag, className, ...content) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...content.flat().filter(Boolean));
  return element;
}

const lineage = [];
const runs = data.rows.map((row, index) => {
  const [depth, name, items, band, critical, status, error, drift, noise, began, asked, ended,
    requests, read, written, cost, hits, reasks, retries, failures, skipped] = row;
  const parent = lineage[depth - 1];
  if (parent) parent.branches = true;
  return (lineage[depth] = {
    index, parent, depth, name, items, band, critical, status, error, drift, noise, began, asked,
    ended, requests, read, written, cost, hits, reasks, retries, failures, skipped,
    branches: false, open: depth < 2 || data.rows.length <= 40,
  });
});
const whole = Math.max(runs[0].ended, 1e-4);

const number = new Intl.NumberFormat("en").format;
const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

function dollars(cost) {
  if (cost === null) return "unknown";
  if (cost > 0 && cost < 0.00005) return "<$0.0001";
  return `$${cost.toFixed(cost >= 1 || !cost ? 2 : 4)}`;
}

function duration(seconds) {
  if (seconds < 1) return `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  return seconds < 600 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;
}

// What is notable about a run, as [colour, words], the most notable first.
function tags(run) {
  return [
    run.error && ["failed", run.error],
    run.status === "cancelled" && ["cancelled", "cancelled"],
    run.reasks && ["repeated", counted(run.reasks, "re-ask")],
    run.retries && ["repeated", counted(run.retries, "retry", "retries")],
    run.hits && ["cached", counted(run.hits, "cache hit")],
    run.skipped && ["failed", `${number(run.skipped)} skipped`],
    run.drift !== null && ["cancelled", `drift ${run.drift.toFixed(2)}, noise ${run.noise?.toFixed(2)}`],
  ].filter(Boolean);
}

function colour(run) {
  if (run.error || run.status === "incomplete") return "failed";
  if (run.critical) return "critical";
  if (run.status === "cancelled") return "cancelled";
  if (run.reasks || run.retries) return "repeated";
  return run.hits && !run.requests ? "cached" : "run";
}

function describe(run) {
  return [
    `${run.name} ${run.items}`.trim(),
    `${duration(run.ended - run.began)} from ${duration(run.began)}`,
    run.asked - run.began >= 0.001 && `first request after ${duration(run.asked - run.began)}`,
    counted(run.requests, "request"),
    `${number(run.read)} tokens in, ${number(run.written)} out`,
    run.cost === null ? "cost unknown" : dollars(run.cost),
    ...tags(run).map(([, words]) => words),
  ].filter(Boolean).join(" · ");
}

let selected = null;

function select(run) {
  selected = run;
  $("selected").textContent = describe(run);
  dispatchEvent(new Event("choice"));
}
