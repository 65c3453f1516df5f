// Keeps the search in hand and its saved copy in step: with the server, with other tabs, and after the server was away.

import { call, get, send, unlessMissing, url } from "./api.js";
import { ask, count, h, nameField, toast } from "./dom.js";
import { withPictures } from "./pictures.js";
import { allSheets, announce, change, draft, mark, on, outbox, refreshInfo, run, start, state } from "./state.js";
import { asLists, asRequest, changesBetween, isEmpty, isSameQuery, isSameSubject, marksFor, queryOf, sheetsFor, withoutMarks } from "./subject.js";

/** Milliseconds between looks at the saved copy, and between tries to send marks. */
const POLL = 3000;
/** A save is refused if another tab has just made a mark, and is then tried again with that mark. */
const SAVE_TRIES = 3;

export const saving = {
  /** Why the last marks didn't reach the server, or null. */
  error: null,
  /** What saved searches have lost with removed files, as GET /losses gives it. */
  losses: [],
};

let queue = Promise.resolve();
/** Requests about saved searches are made one at a time, so an older answer never replaces a newer one. */
function inTurn(work) {
  const done = queue.then(work);
  queue = done.catch(() => {});
  return done;
}

/** Makes a request whose answer is a saved search, and resolves to that in the form of `state.search.saved`. */
async function request(method, path, body, headers) {
  const response = await send(method, url(path), body, { headers });
  const saved = await response.json();
  const query = queryOf(saved);
  const known = [state.search.saved?.query, state.search.query].flatMap((one) => one?.examples ?? []);
  for (const example of query.examples) {
    const picture = known.find((one) => one.picture === example.picture) ?? (await get(`pictures/${example.picture}/size`).catch(unlessMissing));
    example.size = picture?.size ?? [0, 0]; // the search will report a picture that is missing
  }
  const marks = [...saved.right.map((shot) => [shot, true]), ...saved.wrong.map((shot) => [shot, false])];
  return { id: saved.id, name: saved.name, etag: response.headers.get("ETag"), query, marks };
}

/** Sends the marks that wait for a saved search, if it still has their subject. Resolves to it, or to null if it is deleted. */
async function exchange(id) {
  const saved = await request("GET", `saved/${id}`).catch(unlessMissing);
  const marks = new Map(saved ? sheetsFor(saved.query, outbox.read(id)).flatMap((sheet) => sheet.marks) : []);
  if (!marks.size) return saved;
  const marked = await request("PATCH", `saved/${id}/marks`, Object.fromEntries(marks));
  outbox.write(id, withoutMarks(outbox.read(id), (shot, verdict, sheet) => marks.get(shot) === verdict && isSameSubject(sheet.query, saved.query)));
  return marked;
}

/** Takes in what others have done to the saved copy. Its query replaces the tab's, unless that has edits of its own. */
async function pull() {
  const { search } = state;
  if (!search.saved) return;
  const { id } = search.saved;
  const saved = await exchange(id);
  if (search !== state.search) return;
  if (!saved) {
    Object.assign(search, { sheets: allSheets(search).map(({ query, marks }) => ({ query, marks })), saved: null, base: null });
    outbox.write(id, []);
    toast("the saved search has been deleted; its query and marks are still here, unsaved");
    return announce();
  }
  const homeless = outbox.read(id).filter((sheet) => !isSameSubject(sheet.query, saved.query));
  if (homeless.length) outbox.write(id, sheetsFor(saved.query, outbox.read(id)));
  Object.assign(search, { saved, sheets: [...homeless, ...search.sheets] });
  if (isSameQuery(search.query, saved.query)) search.base = saved.query;
  if (isOverruled() && !isEdited()) takeSavedQuery();
  else announce();
}

const isEdited = () => !isSameQuery(state.search.query, state.search.base);
const isOverruled = () => state.search.saved !== null && !isSameQuery(state.search.base, state.search.saved.query);

function takeSavedQuery(label) {
  refreshLosses();
  state.search.base = state.search.saved.query;
  return change(state.search.base, label);
}

/** Sends all the marks that wait, and brings the search in hand up to date. A failure is noted in `saving.error`. */
export const sync = () => inTurn(async () => {
  const before = saving.error;
  try {
    await pull();
    for (const id of outbox.ids().filter((one) => one !== state.search.saved?.id)) {
      if (!(await exchange(id))) outbox.write(id, []);
    }
    saving.error = null;
  } catch (error) {
    saving.error = outbox.ids().length ? error : null;
    if (saving.error && !before) toast(`the marks aren't saved yet: ${error.message}`, true);
  }
  announce();
});

/** Searches again, with the marks of every tab. */
export async function refine() {
  if (state.search.saved) await sync();
  return run();
}

/** Learns what has happened to the index and the saved copy while the user was elsewhere. */
export async function catchUp() {
  await Promise.all([sync(), refreshInfo(), refreshLosses()]);
}

export async function refreshLosses() {
  saving.losses = await get("losses");
  announce();
}

/** What a saved search has lost, in words, or "". */
export function lossOf(id) {
  const { examples, marks } = saving.losses.find((one) => one.id === id) ?? {};
  const lost = [examples && count(examples, "picture"), marks && count(marks, "mark")].filter(Boolean);
  return lost.length ? `${lost.join(" and ")} went with removed files` : "";
}

/** Brings back what this tab was doing before it was reloaded, and keeps it in step from then on. */
export async function restore() {
  state.search = draft.read() ?? state.search;
  on("outbox", sync);
  addEventListener("focus", () => catchUp().catch(() => {})); // the next thing that the user does will report it
  await sync();
  if (isOverruled()) takeSavedQuery("Loaded the saved version");
  else if (state.status === "idle") run();
  poll();
  await refreshLosses();
}

async function poll() {
  await new Promise((resolve) => setTimeout(resolve, POLL));
  const isWatched = state.search.saved && !document.hidden && !document.querySelector("dialog[open]");
  if (isWatched || outbox.ids().length) await sync();
  poll();
}

export async function open(id) {
  const [saved] = await Promise.all([inTurn(() => request("GET", `saved/${id}`)), refreshInfo()]);
  start({ query: saved.query, base: saved.query, saved }, `Opened ${saved.name}`);
  if (outbox.read(id).length) await sync();
}

/** Whether the search in hand has a query or marks that only saving it would keep. */
export function hasUnsavedChanges() {
  const { query, saved, sheets } = state.search;
  return !saved || !isSameQuery(query, saved.query) || sheetsFor(query, sheets).length > 0;
}

/** Goes on to another search, unless the user would rather not leave their work. Resolves to whether they went on. */
export async function leave(goOn) {
  const { query, saved } = state.search;
  if (hasUnsavedChanges() && !isEmpty(query) && (saved || state.marks.size || query.examples.length > 1)) {
    const text = saved ? `${saved.name} has changes that aren't saved.`
      : `This search has ${state.marks.size ? count(state.marks.size, "mark") : count(query.examples.length, "picture")}, and isn't saved.`;
    const answer = await ask("Save this search first?", h("p", {}, text), { save: "Save it", drop: "Discard it" });
    if (!answer || (answer === "save" && !(await saveAs()))) return false;
  }
  await goOn();
  return true;
}

/** Asks for a name and saves. Resolves to whether the search was saved. */
export async function saveAs() {
  const { query, saved } = state.search;
  if (isEmpty(query)) return false;
  const [field, input] = nameField(saved?.name ?? [...(query.others.named ?? []), ...query.concepts, ...query.text].join(" "));
  const atRisk = saved && !isSameSubject(saved.query, query) ? [...marksFor(saved.query, [saved]).keys()].filter((shot) => !state.marks.has(shot)).length : 0;
  const note = atRisk ? h("p.warning", {}, `${saved.name} looks for something else. Saving over it drops its ${count(atRisk, "mark")}.`)
    : h("p.quiet", {}, "From then on, its marks are saved as you make them.");
  const buttons = !saved ? { copy: "Save" } : atRisk ? { copy: "Save as a copy", replace: "Save" } : { replace: "Save", copy: "Save as a copy" };
  let answer = await ask("Save this search", [field, note], buttons);
  // A name that wasn't edited mustn't undo another tab's renaming.
  const name = () => (input.value === saved?.name && state.search.saved ? state.search.saved.name : input.value);
  while (answer && !(await inTurn(() => save(name, answer === "copy")))) {
    const text = h("p", {}, "It was changed in another tab, by someone else, or by the removal of a file.");
    answer = await ask("The saved search has changed", text, { copy: "Save mine as a copy", load: "Load the saved version" });
    if (answer === "load") return takeSavedQuery("Loaded the saved version"), false;
  }
  if (answer) toast("the search is saved");
  return Boolean(answer);
}

/** Resolves to false, and saves nothing, if that would overwrite someone else's edits. */
async function save(name, asCopy, tries = SAVE_TRIES) {
  await pull();
  if (!asCopy && isOverruled()) return false;
  const { search, marks } = state;
  const { query } = search;
  const body = { ...asRequest(query), ...asLists(marks), name: name() };
  const write = asCopy || !search.saved ? () => request("POST", "saved", body)
    : () => request("PUT", `saved/${search.saved.id}`, body, { "If-Match": search.saved.etag });
  let saved;
  try {
    saved = await withPictures(query.examples, write);
  } catch (error) {
    if (error.status === 412 && tries > 1) return save(name, asCopy, tries - 1);
    throw error;
  }
  const madeMeanwhile = changesBetween(marks, marksFor(query, allSheets(search)));
  Object.assign(search, { saved, base: saved.query, sheets: search.sheets.filter((sheet) => !isSameSubject(sheet.query, query)) });
  if (search !== state.search) return true;
  if (madeMeanwhile.length) mark(madeMeanwhile, query);
  if (search.query === query && !isSameQuery(query, saved.query)) takeSavedQuery(); // the server keeps no frame of a removed file
  await refreshLosses();
  return true;
}

/** Resolves to whether the saved search was renamed. Nothing else of it is written. */
export async function rename({ id, name }) {
  const [field, input] = nameField(name);
  if (!(await ask("Rename this search", field, { rename: "Rename" }))) return false;
  await inTurn(() => call("PATCH", `saved/${id}`, { name: input.value }));
  await sync();
  return true;
}
