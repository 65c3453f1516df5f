// The files that are indexed.

import { get } from "./api.js";
import { $, ask, baseName, clock, count, failure, fill, fitted, h, icon, iconButton, notice, placeholders, sentence } from "./dom.js";
import { chooseMedia, jobList, startJob } from "./jobs.js";
import { on, state } from "./state.js";
import { small } from "./tiles.js";
import { viewFile } from "./viewer.js";

const FILES_AT_ONCE = 120;
const MOST_IN_ANSWER = 1000; // the server's limit

const summary = h("h2", { role: "status" }, "Collection");
const filter = h("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter by name" });
const troubles = h("button.plain", { onclick: showTroubles });
const add = h("button", { onclick: chooseMedia }, icon("add"), "Add media");
const files = h(".content");
const grid = h(".grid");
const more = h("button.more", { onclick: () => load(grid.children.length, FILES_AT_ONCE) }, "More files");
let loading;

export function setUpCollection() {
  let typing, totals;
  const showFiltered = () => ((files.scrollTop = 0), load(0, FILES_AT_ONCE));
  filter.addEventListener("input", () => (clearTimeout(typing), (typing = setTimeout(showFiltered, 200))));
  fill($("collection"), h(".toolbar", {}, summary, troubles, filter, add), files, jobList);
  new IntersectionObserver((entries) => entries.at(-1).isIntersecting && more.click()).observe(more);
  const refresh = () => $("collection").hidden || showCollection();
  addEventListener("jobended", refresh);
  on("info", () => {
    const number = state.info.skipped.length + state.info.warnings.length;
    fill(troubles, icon("warning"), `${count(number, "file")} gave trouble`);
    troubles.hidden = !number;
    if (totals !== (totals = `${state.info.files} ${state.info.shots}`)) refresh();
  });
}

/** Lists as many files as were listed before, so that the view stays where it is. */
export const showCollection = () => load(0, Math.max(grid.children.length, FILES_AT_ONCE));

/** Replaces the tiles from `offset` on with up to `number` files. */
async function load(offset, number) {
  loading?.abort();
  const { signal } = (loading = new AbortController());
  const [matching, found] = [filter.value.trim(), []];
  if (!files.firstChild) fill(files, placeholders(12));
  more.hidden = true;
  try {
    let answer;
    do {
      answer = await get("files", { matching, offset: offset + found.length, limit: Math.min(number - found.length, MOST_IN_ANSWER) }, signal);
      found.push(...answer.files);
    } while (answer.files.length === MOST_IN_ANSWER && found.length < number);
    showTiles(offset, found);
    more.hidden = grid.children.length >= answer.total;
    fill(summary, count(answer.total, "file"), answer.total > 0 && h("span.quiet", {}, " Open one to play it and take a frame."));
    if (!answer.total) fill(files, matching ? notice("folder", "No file has that name", "Try a part of it.") : empty());
    else if (!grid.isConnected) fill(files, grid, more);
  } catch (error) {
    if (!signal.aborted) fill(files, failure("The collection can't be listed", error, showCollection));
  }
}

/** The tile of a file that is still there isn't touched, so it keeps its picture and the keyboard's focus. */
function showTiles(offset, found) {
  const wanted = new Map(found.map((file) => [JSON.stringify(file), file]));
  for (const old of [...grid.children].slice(offset)) if (!wanted.has(old.shows)) old.remove();
  let next = grid.children[offset] ?? null;
  for (const [shows, file] of wanted) {
    if (next?.shows === shows) next = next.nextSibling;
    else grid.insertBefore(Object.assign(tile(file), { shows }), next);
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

/** The file goes by its whole path, which can't lead to another file if it has been removed meanwhile. */
async function remove(file) {
  const losses = await get("losses", { file: file.name });
  const text = h(".removal", {},
    h("p", {}, h("b", {}, file.path), " will no longer be found or shown. The file itself isn't touched."),
    losses.length > 0 && [h("p", {}, `This changes ${count(losses.length, "saved search", "saved searches")} for good:`), h(".scrolls", {}, list(losses.map(lossOf)))]);
  if (await ask("Remove it from the index?", text, { remove: "Remove" }, true)) await startJob("remove", [file.path]);
}

function lossOf({ name, examples, marks, within }) {
  const parts = [examples && count(examples, "picture"), marks && count(marks, "mark"), within && "the only file that it searches"];
  return [name, `loses ${new Intl.ListFormat("en").format(parts.filter(Boolean))}`];
}

function showTroubles() {
  const section = (title, meaning, problems) =>
    problems.length > 0 && [h("h3", {}, title), h("p", {}, meaning), list(problems.map(({ file, reason }) => [file, sentence(reason)]))];
  ask("Files that gave trouble", h(".scrolls", {},
    section("Skipped", "These weren't added. Where a file is damaged, add a sound copy of it.", state.info.skipped),
    section("Read only in part", "What could be read of these can be searched.", state.info.warnings)), {});
}

const list = (entries) => h("ul.problems", {}, entries.map(([title, text]) => h("li", {}, h("b", {}, title), h("span.quiet", {}, text))));
