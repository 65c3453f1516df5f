// The search in hand. Its marks and its results each record the query that they were made for, and count only for that.
// Views listen for "search" (its query, marks or saved copy have changed), "results" and "info".

import { call, get } from "./api.js";
import { resend } from "./pictures.js";
import { NO_QUERY, asLists, asRequest, differsOnlyInScope, isEmpty, isSameQuery, isSameSubject, marksFor, withMarks, withoutMarks } from "./subject.js";

const FIRST_HITS = 1000;
/** The most that the API gives. */
export const MOST_HITS = 10000;

export const state = {
  info: null,
  /** Those that the index has been taught. */
  concepts: [],
  /** Those that its people have been given. */
  names: [],
  /**
   * `query` is what the panel shows, and `sheets` has the marks that only this tab knows. `saved` is null, or the saved
   * copy as the server last gave it: a sheet with an `id`, a `name` and an `etag`. `base` is the saved query from which
   * this tab's edits began, so it differs from `saved.query` if someone else has edited that meanwhile.
   */
  search: { query: NO_QUERY, sheets: [], saved: null, base: null },
  /** The marks that count for the query, as a Map. `announce` derives it from all the sheets. */
  marks: new Map(),
  /** "idle", "loading", "ready" or "failed". */
  status: "idle",
  error: null,
  /** The examples whose pictures neither the server nor the page has. */
  lost: [],
  /**
   * The `hits` and `warnings`, with the `query`, `marks` and `top` that were asked with, the `request` made of them, and
   * the index's `edition` then. Once the target has been followed round these hits, `followed` has its `appearances`.
   */
  results: null,
  /** What can be undone, the latest last. Each step has a `label` and an `undo` function. */
  history: [],
};

const events = new EventTarget();
export const on = (name, listener) => events.addEventListener(name, listener);
const emit = (name) => events.dispatchEvent(new Event(name));

/** A value that the browser keeps for this index, since another one may be served at the same address later. */
export function stored(storage, name) {
  const key = () => `insearch ${state.info.id} ${name}`;
  return {
    read: () => JSON.parse(storage.getItem(key())),
    write: (value) => (value === null ? storage.removeItem(key()) : storage.setItem(key(), JSON.stringify(value))),
  };
}

/** The search in hand outlasts a reload of its tab. */
export const draft = stored(sessionStorage, "search");

const unsent = stored(localStorage, "unsent marks");
/** By saved search, the sheets that haven't reached the server. All tabs share them, and they outlast the browser. */
export const outbox = {
  ids: () => Object.keys(unsent.read() ?? {}).map(Number),
  read: (id) => unsent.read()?.[id] ?? [],
  write: (id, sheets) => unsent.write({ ...unsent.read(), [id]: sheets.length ? sheets : undefined }),
};

export const allSheets = ({ saved, sheets }) => (saved ? [saved, ...outbox.read(saved.id), ...sheets] : sheets);

/** To be called after any change to `state.search`. */
export function announce() {
  state.marks = marksFor(state.search.query, allSheets(state.search));
  draft.write(state.search);
  emit("search");
}

/** The numbers of the last request for `info`, and of the one whose answer is in use. */
let [infoAsked, infoShown] = [0, 0];

export async function refreshInfo() {
  const number = ++infoAsked;
  const names = get("people/names").catch(() => []); // damage to the people is for their own view to report
  const answers = await Promise.all([get("info"), get("concepts"), names]);
  if (number < infoShown) return; // a later answer has overtaken it
  [infoShown, state.info, state.concepts, state.names] = [number, ...answers];
  emit("info");
  const [then, now] = [state.results?.edition, edition()];
  // More files only leave the results incomplete, and the user chooses when to see them. Anything else makes them wrong.
  if (then && isForQuery() && state.status === "ready" && (now.files < then.files || now.shots < then.shots || now.concepts !== then.concepts)) run();
}

// The query

export function remember(label, undo) {
  state.history.push({ label, undo });
}

export const undo = () => state.history.pop()?.undo();

function show(search, query) {
  state.search = Object.assign(search, { query });
  announce();
  return run();
}

function rememberQuery(label) {
  const { search } = state;
  const { query } = search;
  if (label) remember(label, () => show(search, query));
}

/** Goes on to another search. With a `label`, that can be undone. */
export function start(search, label) {
  rememberQuery(!isEmpty(state.search.query) || allSheets(state.search).length ? label : null);
  state.results = null;
  return show({ sheets: [], saved: null, base: null, ...search }, { ...NO_QUERY, ...search.query });
}

/** Changes the query and searches with it. With a `label`, that can be undone. */
export function change(changes, label) {
  rememberQuery(label);
  return show(state.search, { ...state.search.query, ...changes });
}

/** Changes the query without searching, as its words are being typed. */
export function type(changes) {
  state.search.query = { ...state.search.query, ...changes };
  announce();
}

export const isTaught = (name) => state.concepts.some((concept) => concept.name === name);

/** The query without the concepts that have been deleted. */
const usableQuery = () => ({ ...state.search.query, concepts: state.search.query.concepts.filter(isTaught) });

export const canSearch = () => !isEmpty(usableQuery());

// The marks

/** Gives a query some [shot, verdict] pairs. They go to the saved copy only while that has the same query. */
export function mark(marks, query = state.search.query) {
  const { search } = state;
  if (search.saved && differsOnlyInScope(search.saved.query, query)) {
    const shots = new Map(marks);
    search.sheets = withoutMarks(search.sheets, (shot, _, sheet) => shots.has(shot) && isSameSubject(sheet.query, query));
    outbox.write(search.saved.id, withMarks(outbox.read(search.saved.id), query, marks));
    emit("outbox");
  } else {
    search.sheets = withMarks(search.sheets, query, marks);
  }
  announce();
}

export const toggleMark = (shot, verdict, query) => mark([[shot, state.marks.get(shot) === verdict ? null : verdict]], query);

/** The marks of the latest subject that isn't the query's. */
export function marksSetAside() {
  const others = allSheets(state.search).filter((sheet) => !isSameSubject(sheet.query, state.search.query));
  return others.toReversed().map((sheet) => marksFor(sheet.query, others)).find((marks) => marks.size) ?? new Map();
}

// The results

/** What the answer to the query depends on in the index. */
function edition() {
  const { files, shots, channels } = state.info;
  const concepts = state.concepts.filter(({ name }) => state.search.query.concepts.includes(name));
  return { files, shots, channels: Object.keys(channels).join(), concepts: JSON.stringify(concepts) };
}

export const isForQuery = () => state.results !== null && isSameQuery(state.results.query, state.search.query);
export const hasIndexChanged = () => isForQuery() && JSON.stringify(state.results.edition) !== JSON.stringify(edition());

let running, latest;
/** Searches. If a later search takes this one's place, it resolves only when that has ended, so the results are never old. */
export async function run(top = FIRST_HITS) {
  latest = findHits(top);
  for (let awaited; awaited !== latest; ) await (awaited = latest);
}

async function findHits(top) {
  running?.abort();
  const { signal } = (running = new AbortController());
  const { search } = state;
  const { query } = search;
  const settle = (outcome) => signal.aborted || (Object.assign(state, { lost: [] }, outcome), emit("results"));

  async function ask() {
    if (!canSearch()) return settle({ status: "idle", results: null });
    const request = { ...asRequest(usableQuery()), ...asLists(state.marks) };
    const asked = { query: search.query, marks: state.marks, request, top, edition: edition() };
    settle({ status: "loading" });
    const { hits, warnings, unknown } = await call("POST", "search", { ...request, top }, signal);
    if (search.sheets.some((sheet) => sheet.marks.some(([shot]) => unknown.includes(shot)))) {
      search.sheets = withoutMarks(search.sheets, (shot) => unknown.includes(shot)); // their files have been removed
      announce();
      return ask();
    }
    settle({ status: "ready", results: { hits, warnings, ...asked } });
  }

  let lost = [];
  try {
    await ask().catch(async (error) => {
      if (error.status !== 404) throw error;
      [lost] = await Promise.all([resend(query.examples), refreshInfo()]); // the server lacks a picture or a concept
      if (lost.length || signal.aborted) throw error;
      await ask();
      emit("pictures");
    });
  } catch (error) {
    settle({ status: "failed", error, lost, results: null });
  }
}
