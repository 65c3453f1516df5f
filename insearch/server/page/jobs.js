// Adding and removing media, and the progress of that work. When a job ends, the window gets a "jobended" event.

import { call, get } from "./api.js";
import { $, ask, baseName, count, fill, h, icon, iconButton, sentence } from "./dom.js";
import { refreshInfo, state } from "./state.js";

const POLL = 700; // milliseconds between looks at the jobs
const RECOUNT = 3000; // milliseconds between looks at what a running job has added
const MOST_ENDINGS = 5; // the kinds of passed-over file that a report names
const DISMISSED = "insearch dismissed jobs";

export const jobList = h(".jobs");
/** By id, the row of each job that is shown, with the `job` as it was last seen. */
const rows = new Map();
let timer;
let counted = 0;

const isActive = (job) => job.state === "queued" || job.state === "running";
const dismissed = () => JSON.parse(localStorage.getItem(DISMISSED)) ?? [];

export async function startJob(action, paths) {
  showJob(await (action === "channels" ? call("POST", "channels", { channels: paths }) : call("POST", "jobs", { action, paths })));
  await watchJobs();
}

/** Shows the jobs under way, the last that ended well, and every failure until it is dismissed. */
export async function watchJobs() {
  const awaited = [...rows.values()].map((row) => row.job).filter(isActive);
  const jobs = await get("jobs").catch(() => null);
  clearTimeout(timer);
  if (!jobs) return void (timer = setTimeout(watchJobs, 10 * POLL));
  const forgotten = awaited.filter(({ id }) => !jobs.some((job) => job.id === id))
    .map((job) => ({ ...job, state: "failed", error: "the server was restarted; start this again to go on" }));
  const ended = [...forgotten, ...jobs].filter((job) => !isActive(job) && rows.has(job.id) && isActive(rows.get(job.id).job));
  const failed = jobs.filter((job) => job.state === "failed" && !rows.has(job.id) && !dismissed().includes(job.id));
  const active = jobs.filter(isActive);
  [...active, ...ended, ...failed].toReversed().forEach(showJob);
  if (active.length) timer = setTimeout(watchJobs, POLL);
  if (ended.length || (active.length && Date.now() > counted + RECOUNT)) {
    counted = Date.now();
    await refreshInfo();
  }
  for (const job of ended) dispatchEvent(new CustomEvent("jobended", { detail: job }));
}

function newRow({ id, action, paths }) {
  const what = action === "channels" ? `the ${paths.join(" and ")} channel` : paths.length > 1 ? count(paths.length, "item") : baseName(paths[0]);
  const row = { text: h("span.quiet"), bar: h("progress", { "aria-label": "Read so far" }), read: 0, button: h("button.plain", { onclick: () => call("DELETE", `jobs/${id}`) }, "Stop") };
  row.element = h(".job", {}, h("b", { title: paths[0] }, `${action === "remove" ? "Remove" : "Add"} ${what}`), row.text, row.bar, row.button);
  jobList.append(row.element);
  return row;
}

function showJob(job) {
  if (!rows.has(job.id)) rows.set(job.id, newRow(job));
  const row = rows.get(job.id);
  if (row.job && !isActive(row.job)) return; // an answer that was overtaken
  row.job = job;
  row.element.dataset.state = job.state;
  if (isActive(job)) showProgress(row);
  else showEnd(row);
  showInHeader();
}

/** Stages alternate, and each counts from 0. So only reading has a percentage, and other stages have a bar of their own. */
function showProgress(row) {
  const { state: phase, stage, fraction, action } = row.job;
  const isReading = stage === "reading";
  if (isReading) row.bar.value = row.read = Math.max(row.read, fraction);
  const text = phase === "queued" ? "waiting its turn" : isReading ? `reading (${Math.floor(100 * row.read)}%)` : stage;
  fill(row.text, sentence(text), " ", !isReading && fraction > 0 && h("progress", { value: fraction, "aria-label": stage }));
  row.button.hidden = action === "remove" && phase === "running"; // a removal runs to its end
}

function showEnd(row) {
  const { job } = row;
  row.text.textContent = sentence(outcome(job));
  row.bar.remove();
  row.button.replaceWith(iconButton("wrong", "Dismiss", () => dismiss(row)));
  if (job.state === "failed") row.element.role = "alert";
  else for (const other of rows.values()) if (other !== row && ["done", "cancelled"].includes(other.job.state)) dismiss(other);
  jobList.scrollTop = row.element.offsetTop - jobList.offsetTop;
}

function dismiss({ job, element }) {
  element.remove();
  rows.delete(job.id);
  // The server remembers its last 100 jobs.
  if (job.state === "failed") localStorage.setItem(DISMISSED, JSON.stringify([...dismissed(), job.id].slice(-100)));
  showInHeader();
}

function showInHeader() {
  const [running, failed] = [isActive, (job) => job.state === "failed"].map((test) => [...rows.values()].find((row) => test(row.job)));
  const doing = ({ job, read }) => (job.action === "remove" ? "Removing" : job.stage === "reading" ? `Indexing: ${Math.floor(100 * read)}%` : "Indexing");
  $("busy").hidden = !running && !failed;
  $("busy").classList.toggle("failed", !running);
  $("busy").textContent = running ? doing(running) : failed ? `${failed.job.action === "remove" ? "Removing" : "Adding"} failed` : "";
}

function outcome({ state: phase, action, result, error }) {
  if (phase === "cancelled") return action === "remove" ? "stopped before it began" : "stopped; add it again to go on";
  if (phase === "failed") return error;
  if (action === "remove") return `removed ${count(result.removed.length, "file")}`;
  if (action === "channels") {
    const lacking = result.warnings.length ? `; ${count(result.warnings.length, "file")} couldn't be read again` : "";
    return `added to ${count(result.filled, "file")}${lacking}`;
  }
  const endings = Object.keys(result.untried).map((ending) => ending || "no ending");
  const listed = endings.slice(0, MOST_ENDINGS).join(", ") + (endings.length > MOST_ENDINGS ? " and others" : "");
  const notes = [
    [result.unchanged, "there already"],
    [result.skipped.length, "couldn't be read"],
    [result.warnings.length, "read only in part"],
    [Object.values(result.untried).reduce((sum, number) => sum + number, 0), `passed over, as not named like a photo or video (${listed})`],
    [result.removed, "removed earlier, and left out until added singly"],
  ].filter(([number]) => number).map(([number, text]) => `${count(number, "file")} ${text}`);
  const missing = Object.keys(result.missing).map((channel) => `without the ${channel} channel, whose model the server can't get`);
  return [`added ${count(result.files, "file")} with ${count(result.shots, "shot")}`, ...notes, ...missing].join("; ");
}

export async function chooseMedia() {
  const roots = state.info.add_from;
  if (!roots.length) {
    return ask("Adding is turned off", h("p", {}, "Media can be added only from folders that are named when the server starts. Ask whoever runs it to name one."), {});
  }
  const [chosen, where, list] = [new Set(), h(".row"), h(".scrolls.entries")];

  function entry({ path, is_folder: isFolder }, trail) {
    const onchange = ({ target }) => (target.checked ? chosen.add(path) : chosen.delete(path));
    const name = trail.length ? baseName(path) : path;
    return h(".entry", {},
      h("label", {}, h("input", { type: "checkbox", checked: chosen.has(path), onchange }), icon(isFolder ? "folder" : "picture"), h("span.name", {}, name)),
      isFolder && iconButton("next", `Look in ${name}`, () => enter([...trail, path])));
  }

  async function enter(trail) {
    const path = trail.at(-1);
    const { entries, total } = path ? await get("folder", { path }) : { entries: roots.map((root) => ({ path: root, is_folder: true })) };
    fill(where, path && iconButton("back", "Up", () => enter(trail.slice(0, -1))), h("span.quiet.name", {}, path ?? "Tick folders or files. What is indexed already is passed over."));
    fill(list, entries.map((one) => entry(one, trail)),
      !entries.length && h("p.quiet", {}, "There are no photos, videos or folders here."),
      total > entries.length && h("p.quiet", {}, `And ${count(total - entries.length, "other")}, which come with the folder.`));
  }

  await enter([]);
  if (await ask("Add media", [where, list], { add: "Add" })) {
    if (!chosen.size) throw new Error("nothing was ticked, so nothing is added");
    await startJob("add", [...chosen]);
  }
}
