// The files that are indexed.

import { get } from "./api.js";
import { $, ask, baseName, clock, count, failure, fill, fitted, h, icon, iconButton, notice, placeholders } from "./dom.js";
import { chooseMedia, jobList, startJob } from "./jobs.js";
import { on, state } from "./state.js";
import { small } from "./tiles.js";
import { viewFile } from "./viewer.js";

const FILES_AT_ONCE = 120;

const summary = h("h2", { role: "status" }, "Collection");
const filter = h("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter by name" });
const troubles = h("button.plain", { onclick: showTroubles });
const add = h("button", { onclick: chooseMedia }, icon("add"), "Add media");
const files = h("div");
let loading;

export function setUpCollection() {
  let typing;
  filter.addEventListener("input", () => (clearTimeout(typing), (typing = setTimeout(showCollection, 200))));
  fill($("collection"), h(".toolbar", {}, summary, troubles, filter, add), h(".content", {}, jobList, files));
  on("info", () => {
    const number = state.info.skipped.length + state.info.warnings.length;
    fill(troubles, icon("warning"), `${count(number, "file")} gave trouble`);
    troubles.hidden = !number;
    if (!$("collection").hidden) showCollection();
  });
}

export async function showCollection() {
  loading?.abort();
  const { signal } = (loading = new AbortController());
  const [matching, grid] = [filter.value.trim(), h(".grid")];
  const more = h("button.more", { onclick: () => addFiles() }, "More files");
  const addFiles = async () => {
    more.hidden = true;
    const found = await get("files", { matching, offset: grid.children.length, limit: FILES_AT_ONCE }, signal);
    grid.append(...found.files.map(tile));
    more.hidden = grid.children.length >= found.total;
    return found.total;
  };
  if (!files.firstChild) fill(files, placeholders(12));
  try {
    const total = await addFiles();
    fill(summary, count(total, "file"), total > 0 && h("span.quiet", {}, " Open one to play it and take a frame."));
    fill(files, total ? [grid, more] : matching ? notice("folder", "No file has that name", "Try a part of it.") : empty());
    new IntersectionObserver(([{ isIntersecting }]) => isIntersecting && more.click()).observe(more);
  } catch (error) {
    if (!signal.aborted) fill(files, failure("The collection can't be listed", error, showCollection));
  }
}

const empty = () =>
  notice("folder", "The collection is empty", "Add photos and videos, and they can be searched as soon as they are read.",
    h("button.primary", { onclick: chooseMedia }, "Add media"));

function tile(file) {
  const name = baseName(file.path);
  const badge = file.duration !== null ? `${clock(file.duration)} · ${count(file.shots, "shot")}` : file.shots > 1 && count(file.shots, "page");
  return h("article.tile", {},
    h("button.stage", { onclick: () => viewFile(file), "aria-label": `Open ${name}` }, fitted(file.size, small(file.keyframe)), badge && h("span.badge", {}, badge)),
    h(".caption", {}, h("span.name", { title: file.path }, name), iconButton("bin", `Remove ${name} from the index`, () => remove(file))));
}

async function remove(file) {
  const text = h("p", {}, h("b", {}, baseName(file.path)), " will no longer be found or shown. The file itself isn't touched.");
  if (await ask("Remove it from the index?", text, { remove: "Remove" }, true)) await startJob("remove", [file.name]);
}

function showTroubles() {
  const list = (title, problems) => problems.length > 0 && [h("h3", {}, title), problemList(problems)];
  ask("Files that gave trouble", h(".scrolls", {}, list("Skipped", state.info.skipped), list("Read only in part", state.info.warnings)), {});
}

const problemList = (problems) =>
  h("ul.problems", {}, problems.map(({ file, reason }) => h("li", {}, h("b", { title: file }, baseName(file)), h("span.quiet", {}, reason))));
