// Adding and removing media, and the progress of that work.

import { call, get } from "./api.js";
import { $, ask, baseName, count, fill, h, icon, iconButton, sentence } from "./dom.js";
import { refreshInfo, state } from "./state.js";

const POLL = 700; // milliseconds

export const jobList = h(".jobs");
/** By id, the row of each job that this page has seen under way. */
const rows = new Map();
let timer;

const isActive = (job) => job.state === "queued" || job.state === "running";

export async function startJob(action, paths) {
  showJob(await call("POST", "jobs", { action, paths }));
  await watchJobs();
}

export async function watchJobs() {
  const asked = [...rows.keys()];
  const jobs = await get("jobs").catch(() => null);
  const active = jobs?.filter(isActive) ?? [];
  clearTimeout(timer);
  if (!jobs || active.length) timer = setTimeout(watchJobs, jobs ? POLL : 10 * POLL);
  $("busy").hidden = !active.length;
  if (active.length) $("busy").textContent = `Indexing: ${Math.floor(100 * active.at(-1).fraction)}%`;
  const ended = jobs?.filter((job) => !isActive(job) && rows.get(job.id)?.isActive) ?? [];
  const forgotten = jobs ? asked.filter((id) => rows.get(id).isActive && !jobs.some((job) => job.id === id)) : [];
  ended.push(...forgotten.map((id) => ({ id, state: "failed", fraction: 0, error: "the server was restarted; start this again to go on" })));
  [...active.toReversed(), ...ended].forEach(showJob);
  if (ended.length) await refreshInfo();
}

function showJob(job) {
  if (!rows.has(job.id)) {
    const what = job.paths.length > 1 ? count(job.paths.length, "item") : baseName(job.paths[0]).replace(/(%[0-9A-F]{2})+/g, decoded);
    const row = { text: h("span.quiet"), bar: h("progress"), stop: h("button.plain", { onclick: () => call("DELETE", `jobs/${job.id}`) }, "Stop") };
    row.element = h(".job", {}, h("b", {}, `${job.action === "add" ? "Add" : "Remove"} ${what}`), row.text, row.bar, row.stop);
    rows.set(job.id, row);
    jobList.append(row.element);
  }
  const row = Object.assign(rows.get(job.id), { isActive: isActive(job) });
  row.text.textContent = sentence(outcome(job));
  row.bar.value = job.fraction;
  row.element.dataset.state = job.state;
  if (!row.isActive) row.bar.remove(), row.stop.replaceWith(iconButton("wrong", "Dismiss", () => row.element.remove()));
}

const decoded = (escapes) => new TextDecoder().decode(Uint8Array.from(escapes.slice(1).split("%"), (hex) => parseInt(hex, 16)));

function outcome({ state: phase, stage, fraction, action, result, error }) {
  if (phase === "queued") return "waiting its turn";
  if (phase === "running") return `${stage} (${Math.floor(100 * fraction)}%)`;
  if (phase === "cancelled") return "stopped; add it again to go on";
  if (phase === "failed") return error;
  if (action === "remove") return `removed ${count(result.removed.length, "file")}`;
  const rest = { "were there already": result.unchanged, "couldn't be read": result.skipped.length, "stay removed until you add them singly": result.removed };
  const notes = Object.entries(rest).filter(([, number]) => number).map(([text, number]) => `${number} ${text}`);
  const missing = Object.entries(result.missing).map(([channel, reason]) => `without ${channel}: ${reason}`);
  return [`added ${count(result.files, "file")} with ${count(result.shots, "shot")}`, ...notes, ...missing].join("; ");
}

export async function chooseMedia() {
  const roots = state.info.add_from;
  if (!roots.length) {
    return ask("Adding is turned off", [
      h("p", {}, "The page adds media only from folders that are named when the server starts:"),
      h("pre", {}, "insearch serve --index DIR --add-from FOLDER"),
    ], {});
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
