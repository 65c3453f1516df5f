// Starts the page, and routes what concerns all of it: sections, keys, drops and the token.

import { signIn } from "./api.js";
import { setUpCollection, showCollection } from "./collection.js";
import { showConcepts } from "./concepts.js";
import { findCopies, setUpCopies } from "./copies.js";
import { $, ask, count, failure, fill, h, isTyping, isUndo, toast } from "./dom.js";
import { watchJobs } from "./jobs.js";
import { showPeople } from "./people.js";
import { addFiles, setUpQuery } from "./query.js";
import { pressInResults, setUpResults } from "./results.js";
import { showSaved } from "./saved.js";
import { catchUp, restore, saveAs } from "./saving.js";
import { hasIndexChanged, on, refreshInfo, run, state, undo } from "./state.js";

const SECTIONS = { search: () => hasIndexChanged() && run(), collection: showCollection, people: showPeople, copies: () => {}, saved: showSaved, concepts: showConcepts };
const KEYS = {
  "← → ↑ ↓": "Move among the hits",
  "Y  N": "Mark right or wrong, and go on",
  U: "Take the mark off",
  R: "Refine with the marks",
  Enter: "Play the hit, and see why it matched",
  Space: "Play or pause",
  ",  .": "One frame back or on",
  F: "Search with the frame on screen",
  "B  P  E": "In a picture: box, paint, erase",
  "Shift  ← →": "In a picture: resize the box, which arrows move",
  "Ctrl  Z": "Undo",
  A: "Find from when to when the target appears",
  G: "Group by file",
  S: "Save the search",
  E: "Export",
  "/": "Type spoken words",
};

function reveal(name) {
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== name;
  for (const link of document.querySelectorAll("nav a")) link.setAttribute("aria-current", link.hash === `#${name}` && "page");
}

function route() {
  const name = Object.keys(SECTIONS).find((one) => location.hash === `#${one}`) ?? "search";
  reveal(name);
  SECTIONS[name]();
}

const showKeys = () =>
  ask("Keys", h("dl.keys", {}, Object.entries(KEYS).map(([names, text]) =>
    [h("dt", {}, names.split(/ +/).map((name) => h("kbd", {}, name))), h("dd", {}, text)])), {});

const isFree = () => state.info && !document.querySelector("dialog[open]");

function press(event) {
  const searching = !$("search").hidden;
  if (isFree() && searching && isUndo(event)) return event.preventDefault(), undo();
  if (!isFree() || isTyping(event)) return;
  const name = event.key.toLowerCase();
  const action = { "?": showKeys, ...(searching && { s: saveAs, "/": () => $("words").focus() }) }[name];
  action?.();
  if (action || (searching && pressInResults(name, event.target))) event.preventDefault();
}

/** A button that the pointer has clicked gives up the focus, so that Space and Enter don't press it again. */
function releaseButton({ target, detail }) {
  const button = detail > 0 && target.closest("button");
  if (!button) return;
  button.blur();
  button.parentElement.closest("[tabindex]")?.focus({ preventScroll: true });
}

/** A browser knows no type for many of the formats of broadcasting. */
const isVideo = ({ type, name }) => type.startsWith("video/") || /\.(mxf|mkv|m2?ts|ts|vob|dv|flv|gxf)$/i.test(name);

function takeFiles(event, { files }) {
  $("dropping").hidden = true;
  if (event.type === "drop" || files.length) event.preventDefault();
  const isForCopies = !$("copies").hidden || [...files].some(isVideo);
  if (files.length > 1 && isFree() && isForCopies) toast("copies are sought of one video at a time", true);
  else if (files.length && isFree()) isForCopies ? findCopies(files[0]) : addFiles([...files]);
  else if (event.type === "drop" && isFree()) toast("only files can be dropped; copy the picture and paste it here", true);
}

async function connect() {
  try {
    await refreshInfo();
  } catch (error) {
    reveal("trouble");
    return fill($("trouble"), failure("The archive can't be opened", error, connect));
  }
  route();
  watchJobs();
  return restore();
}

/** The printed address has the token after "#", which a browser sends to no server. It is kept out of the history. */
async function useTokenInAddress() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname);
  await signIn(token);
}

setUpQuery();
setUpResults();
setUpCollection();
setUpCopies();
on("info", () => ($("facts").textContent = `${count(state.info.shots, "shot")} in ${count(state.info.files, "file")}`));
$("help").addEventListener("click", showKeys);
addEventListener("hashchange", () => (useTokenInAddress(), state.info && route()));
addEventListener("jobended", ({ detail: job }) => job.action === "remove" && (state.results && run(), catchUp()));
addEventListener("click", releaseButton, true);
addEventListener("keydown", press);
addEventListener("paste", (event) => takeFiles(event, event.clipboardData));
addEventListener("drop", (event) => takeFiles(event, event.dataTransfer));
addEventListener("dragover", (event) => (event.preventDefault(), ($("dropping").hidden = !isFree())));
addEventListener("dragleave", (event) => event.relatedTarget || ($("dropping").hidden = true));
addEventListener("dragstart", (event) => event.preventDefault()); // a thumbnail would come back as a poor example
addEventListener("unhandledrejection", ({ reason }) => reason.name === "AbortError" || toast(reason.message, true));
useTokenInAddress().then(connect);
