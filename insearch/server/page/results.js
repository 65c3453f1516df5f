// The grid of hits: its states, its two orders, marking by keyboard, and refining.

import { get } from "./api.js";
import { appearancesBar, appearancesOf, follow, screenTime, setUpAppearances } from "./appearances.js";
import { $, baseName, choice, count, failure, fill, h, icon, key, notice, placeholders, redraw, sentence } from "./dom.js";
import { exportHits } from "./export.js";
import { clearMarks, listMarks, setAside, showTally, tally } from "./marks.js";
import { pickPictures, searchEverywhere } from "./query.js";
import { refine } from "./saving.js";
import { MOST_HITS, change, hasIndexChanged, isForQuery, mark, on, run, state, toggleMark } from "./state.js";
import { changesBetween, isSameQuery, labelOf } from "./subject.js";
import { hitTile, showMark, timeline } from "./tiles.js";
import { viewHits } from "./viewer.js";

const summary = h("h2", { role: "status" });
const refineButton = h("button", { onclick: refine, title: "Search again with what you have marked" }, "Refine", key("R"));
const orders = choice("Order", { rank: "Best first", file: "By file" }, "rank", (chosen) => group(chosen));
const exportButton = h("button", { onclick: exportHits }, "Export");
const toolbar = h(".toolbar", {}, summary, setAside, tally, refineButton, orders, exportButton);
const outdated = h(".outdated", { role: "status" });
const answer = h(".answer");
const content = h(".content", { tabindex: -1 }, answer);

/** How many of a file's shots its group shows, even if they aren't confident. */
const NEAREST = 4;
/** If no hit has this calibrated probability, each is more likely wrong than right, and nothing has matched. */
const LEAST_PROBABILITY = 0.5;

let order = "rank";
/** Whether the index had files when the view was last drawn. */
let hadFiles = false;
/** The files whose groups show all their hits. */
const unfolded = new Set();
/** The query whose nearest shots the user has asked to see, though nothing matched. */
let insisted = null;
/** The hits as they are shown, each with its tile, and the place of the one that the keys act on. */
let [shown, current] = [[], 0];

export function setUpResults() {
  fill($("results"), toolbar, outdated, appearancesBar, content);
  setUpAppearances(showTimelines);
  content.addEventListener("click", ({ target }) => {
    const at = shown.findIndex(({ tile }) => tile.contains(target));
    const verdict = target.closest("[data-verdict]")?.dataset.verdict;
    if (at >= 0 && verdict) select(at), toggleMark(shown[at].hit.shot, verdict === "right");
    else if (at >= 0) open(at);
  });
  on("results", () => {
    unfolded.clear();
    show();
    // In a narrow window the results lie below the examples.
    if (state.status !== "idle" && ![$("words"), $("description")].includes(document.activeElement)) $("results").scrollIntoView();
  });
  on("info", () => (state.status === "idle" && hadFiles !== state.info.files > 0 ? show() : showStanding()));
  on("search", showStanding);
}

function group(chosen) {
  orders.show((order = chosen));
  show();
}

/** The user may be marking hits when the appearances come, so the keys stay on the same one. */
function showTimelines() {
  const hit = shown[current]?.hit;
  if (hit && !hit.confident) unfolded.add(hit.file);
  group("file");
  const at = shown.findIndex((one) => one.hit.shot === hit?.shot);
  if (at >= 0) content.contains(document.activeElement) ? select(at) : highlight(at);
}

function show() {
  const { status, results } = state;
  $("results").dataset.status = status;
  if (status === "loading" && results) return showStanding();
  const hadFocus = content.contains(document.activeElement);
  [shown, current, hadFiles] = [[], 0, state.info.files > 0];
  const views = {
    idle: () => (state.search.saved ? nothingLeft() : state.info.files ? welcome() : nothingIndexed()),
    loading: () => [h("p.quiet", { role: "status" }, "Searching…"), placeholders(12)],
    failed: () => (state.lost.length ? picturesLost() : searchFailed()),
    ready: () => hitsOf(results),
  };
  fill(answer, views[status]());
  content.scrollTop = 0;
  showStanding();
  // After a refinement the hits that are marked right lead, and the next key mustn't overrule one of them.
  const first = Math.max(shown.findIndex(({ hit }) => !state.marks.has(hit.shot)), 0);
  if (shown.length) hadFocus ? select(first) : highlight(first);
  else if (hadFocus) content.focus({ preventScroll: true });
}

function hitsOf({ hits, warnings, top, query }) {
  const notes = warnings.map((text) => h("p.warning", {}, icon("warning"), sentence(text)));
  if (!hits.length) return [notes, nothingFound()];
  const isFolded = !hits.some((hit) => hit.probability >= LEAST_PROBABILITY) && !(insisted && isSameQuery(insisted, query));
  if (isFolded) return [notes, nothingMatched(hits.length, () => ((insisted = query), content.focus(), show()))];
  const ranked = hits.map((hit, at) => ({ hit, tile: hitTile(hit, at + 1) }));
  return [
    notes,
    order === "rank" ? byRank(ranked) : byFile(ranked),
    hits.length === top && top < MOST_HITS && h("button.more", { onclick: () => run(Math.min(3 * top, MOST_HITS)) }, "Find more"),
  ];
}

/** Shows how the results stand to the query, the marks and the index as they are now. Those of another query can't be used. */
function showStanding() {
  const { status, results, marks } = state;
  const isStale = results !== null && !isForQuery();
  if (isStale && answer.contains(document.activeElement)) content.focus({ preventScroll: true });
  answer.inert = isStale;
  toolbar.hidden = !results && !(marks.size && status !== "loading");
  const sure = results?.hits.filter((hit) => hit.confident).length;
  const heading = status === "loading" ? ["Searching…"] : isStale ? ["Earlier results"] : !results?.hits.length ? ["No hits"]
    : [sure ? count(sure, "confident hit") : "No confident hit", ` among ${count(results.hits.length, "shot")}`];
  redraw(summary, heading, () => [heading[0], heading[1] && h("span.quiet", {}, heading[1])]);
  const why = status !== "ready" ? null : isStale ? "These results are old: the words have changed." : hasIndexChanged() && "The collection has changed since this search.";
  redraw(outdated, why, () => why && h("p.warning", {}, icon("warning"), h("span", {}, why), h("button", { onclick: refine }, "Update the results")));
  showTally();
  content.querySelectorAll("[data-shot]").forEach(showMark);
  const standing = new Set(appearancesOf(results));
  for (const button of content.querySelectorAll(".appearance")) button.hidden = !standing.has(button.appearance);
  for (const total of content.querySelectorAll(".screen-time")) total.textContent = screenTime(appearancesOf(results, total.file));
  refineButton.disabled = !isForQuery() || !changesBetween(results.marks, marks).length;
  refineButton.classList.toggle("primary", !refineButton.disabled);
  orders.hidden = exportButton.hidden = !shown.length;
  exportButton.disabled = isStale;
}

function grid(entries) {
  shown.push(...entries);
  return h(".grid", {}, entries.map(({ tile }) => tile));
}

function byRank(ranked) {
  const [sure, rest] = [true, false].map((wanted) => ranked.filter(({ hit }) => hit.confident === wanted));
  const advice = sure.length ? "These are only the nearest other shots." : "These are only the nearest shots. A tighter box or another picture may help.";
  return [
    sure.length > 0 && h("section", {}, h("h3.sure", {}, "Confident", h("span.quiet", {}, "Mark hits right (Y) or wrong (N), then refine to find more.")), grid(sure)),
    rest.length > 0 && h("section", {}, h("h3.unsure", {}, "Not confident", h("span.quiet", {}, advice)), grid(rest)),
  ];
}

function byFile(ranked) {
  const nearScreen = new IntersectionObserver((sightings) => {
    for (const { target } of sightings.filter((one) => one.isIntersecting)) nearScreen.unobserve(target), target.load();
  }, { root: content, rootMargin: "400px" });
  const files = Map.groupBy(ranked, ({ hit }) => (hit.start === null && !hit.shot.includes("#") ? null : hit.file));
  return [...files].map(([file, entries]) => {
    const hits = entries.map(({ hit }) => hit);
    const listed = entries.filter(({ hit }, at) => hit.confident || at < NEAREST || unfolded.has(file) || state.marks.has(hit.shot));
    const unfold = () => {
      const [{ scrollTop }, at] = [content, shown.indexOf(listed.at(-1))];
      unfolded.add(file);
      group(order);
      content.scrollTop = scrollTop;
      select(at);
    };
    const [line, appearances] = [h(".timeline"), file && hits[0].start !== null ? appearancesOf(state.results, file) : []];
    line.load = async () => {
      const { duration } = (await get("shot", { id: hits[0].shot, around: 0 })).file;
      line.replaceWith(timeline(duration, hits, (hit, one) => viewHits(hits, hits.indexOf(hit), () => {}, one), appearances));
    };
    if (hits[0].start !== null) nearScreen.observe(line);
    const figures = `${hits.filter((hit) => hit.confident).length} confident among ${count(hits.length, "shot")}`;
    const only = file && !state.results.query.within && h("button.plain", { onclick: () => change({ within: file }, "Narrowed the search") }, "Search only here");
    return h("section", {},
      h("h3", { title: file }, file === null ? "Photos" : baseName(file), h("span.quiet", {}, figures), appearances.length > 0 && Object.assign(h("span.screen-time"), { file }), only),
      hits[0].start !== null && line,
      grid(listed),
      listed.length < hits.length && h("button.plain", { onclick: unfold }, `Show ${hits.length - listed.length} more, not confident`));
  });
}

function highlight(at) {
  shown[current].tile.tabIndex = -1;
  current = Math.min(Math.max(at, 0), shown.length - 1);
  shown[current].tile.tabIndex = 0;
}

function select(at) {
  highlight(at);
  shown[current].tile.focus({ preventScroll: true });
  shown[current].tile.scrollIntoView({ block: "nearest" });
}

function isInView({ tile }) {
  const { top, bottom } = tile.getBoundingClientRect();
  const middle = (top + bottom) / 2;
  return toolbar.getBoundingClientRect().bottom < middle && middle < innerHeight;
}

function open(at) {
  const entries = shown;
  select(at);
  viewHits(entries.map(({ hit }) => hit), at, (last) => entries === shown && select(last));
}

/** The place of the tile in the next row up or down that is nearest to the same column. */
function vertically(step) {
  const from = shown[current].tile;
  let at = current;
  while (shown[at + step] && shown[at].tile.offsetTop === from.offsetTop) at += step;
  const inSameRow = () => shown[at + step]?.tile.offsetTop === shown[at].tile.offsetTop;
  while (inSameRow() && step * (from.offsetLeft - shown[at].tile.offsetLeft) > 0) at += step;
  return at;
}

/** Acts on a key, and says whether it was one of the grid's. */
export function pressInResults(name, target) {
  if (!shown.length || !isForQuery()) return false;
  const onTile = shown[current].tile.contains(target);
  // A key never acts on a hit that has been scrolled away. It highlights one that is in view, for the next key.
  const ifInView = (act) => (isInView(shown[current]) ? act() : select(shown.some(isInView) ? shown.findIndex(isInView) : current));
  const move = (to) => ifInView(() => select(to));
  const judge = (verdict) => ifInView(() => (mark([[shown[current].hit.shot, verdict]]), select(current + (verdict !== null))));
  const play = () => ifInView(() => open(current));
  const action = {
    arrowright: () => move(current + 1),
    arrowleft: () => move(current - 1),
    arrowdown: () => move(vertically(1)),
    arrowup: () => move(vertically(-1)),
    y: () => judge(true),
    n: () => judge(false),
    u: () => judge(null),
    r: refine,
    a: follow,
    g: () => group(order === "rank" ? "file" : "rank"),
    e: exportHits,
    ...((onTile || !target.matches("button, a, input")) && { enter: play, " ": play }),
    ...(onTile && { home: () => select(0), end: () => select(Infinity) }),
  }[name];
  action?.();
  return Boolean(action);
}

function welcome() {
  const step = (title, text) => h("li", {}, h("b", {}, title), text);
  return notice("frame", "Show it what to find", "An object, a person or a place, in every shot where it appears.",
    h(".row", {}, h("button.primary", { onclick: pickPictures }, "Choose a picture"), h("a.button", { href: "#collection" }, "Take a frame from the collection")),
    h("ol.steps", {},
      step("Give a picture", "Drop or paste one anywhere on this page, or pause a video."),
      step("Mark the target", "Draw a box, paint over it, or click a face."),
      step("Judge and refine", "Mark hits right or wrong, and it finds more.")));
}

const nothingIndexed = () =>
  notice("folder", "The collection is empty", "There is nothing to search yet.", h("a.button.primary", { href: "#collection" }, "Add media"));

const nothingLeft = () =>
  notice("saved", "Nothing is left to search with", "Add a picture, a concept or words. The marks are kept, and you can use them again.",
    h("button.primary", { onclick: pickPictures }, "Choose a picture"));

const nothingFound = () =>
  notice("frame", "Nothing was found", "Try another picture or other words, or search the whole collection.",
    state.marks.size > 0 && h(".row", {}, h("button", { onclick: listMarks }, "See the marks"), h("button", { onclick: clearMarks }, "Clear the marks")));

const nothingMatched = (number, onclick) =>
  notice("frame", "Nothing matched", "No shot is likely to be right. A tighter box, another picture or other words may help.",
    h("button", { onclick }, `Show the ${count(number, "nearest shot")}`));

function searchFailed() {
  const shownError = failure("The search didn't work", state.error, refine);
  if (state.search.query.within) shownError.append(h("button.plain", { onclick: searchEverywhere }, "Search the whole collection"));
  return shownError;
}

const picturesLost = () =>
  notice("warning", `The server no longer has ${state.lost.map((example) => labelOf(example, state.search.query)).join(", ")}`,
    "It was restarted, or the file was removed. Add the same picture again, and its box or mask comes back. Or remove the example.",
    h("button.primary", { onclick: pickPictures }, "Add it again"));
