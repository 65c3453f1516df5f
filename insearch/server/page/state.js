// The search in hand and its results. Views listen for "query", "results", "marks" and "info".

import { call, get } from "./api.js";
import { toast } from "./dom.js";

export const KINDS = { object: "Object", person: "Person", place: "Place" };
const FIRST_HITS = 1000;
export const MOST_HITS = 10000;
const DRAFT = `insearch ${location.pathname}`;

const blank = () => ({ id: null, name: "", examples: [], text: [], within: null, marks: new Map(), changed: false });

export const state = {
  info: null,
  /** Each example is {kind, picture, size, box, mask}. `marks` maps a shot to true or false. */
  search: blank(),
  /** "idle", "loading", "ready" or "failed". */
  status: "idle",
  error: null,
  /** The answer, with the `examples`, `marks` and `top` that were asked with. */
  results: null,
};

const events = new EventTarget();
export const on = (name, listener) => events.addEventListener(name, listener);

function emit(...names) {
  sessionStorage.setItem(DRAFT, JSON.stringify({ ...state.search, marks: [...state.search.marks] }));
  for (const name of names) events.dispatchEvent(new Event(name));
}

export async function refreshInfo() {
  state.info = await get("info");
  events.dispatchEvent(new Event("info"));
}

/** Brings back what this tab was doing before it was reloaded. */
export async function restore() {
  const draft = JSON.parse(sessionStorage.getItem(DRAFT));
  if (!draft) return start();
  const saved = draft.id === null ? null : await get(`saved/${draft.id}`).catch(() => null);
  return start({ ...draft, id: saved?.id ?? null, marks: saved ? marksOf(saved) : new Map(draft.marks) });
}

export function start(search = {}) {
  state.search = { ...blank(), ...search };
  state.results = null;
  emit("query");
  return run();
}

export function change(changes) {
  Object.assign(state.search, changes, { changed: true });
  emit("query");
}

export const canSearch = () => state.search.examples.length > 0 || state.search.text.length > 0;
export const marked = (verdict) => [...state.search.marks].filter(([, its]) => its === verdict).map(([shot]) => shot);
export const asExample = ({ picture, box, mask }) => ({ picture, box, mask });

function request() {
  const { examples, text, within } = state.search;
  const kinds = Object.keys(KINDS).map((kind) => [kind, examples.filter((one) => one.kind === kind).map(asExample)]);
  return { ...Object.fromEntries(kinds), text, within, right: marked(true), wrong: marked(false) };
}

let running;
export async function run(top = FIRST_HITS) {
  running?.abort();
  const { signal } = (running = new AbortController());
  const asked = { examples: [...state.search.examples], marks: new Map(state.search.marks), top };
  if (!canSearch()) return settle({ status: "idle", results: null });
  settle({ status: "loading" });
  try {
    settle({ status: "ready", results: { ...(await call("POST", "search", { ...request(), top }, signal)), ...asked } });
  } catch (error) {
    if (!signal.aborted) settle({ status: "failed", error, results: null });
  }
}

function settle(outcome) {
  Object.assign(state, outcome);
  emit("results", "marks");
}

/** The marks that the results don't reflect yet. */
export function freshMarks() {
  const [now, then] = [state.search.marks, state.results?.marks ?? state.search.marks];
  return [...new Set([...now.keys(), ...then.keys()])].filter((shot) => now.get(shot) !== then.get(shot)).length;
}

let storing = Promise.resolve();
/** Writes to a saved search reach the server in the order in which they were made. */
function inTurn(write) {
  const written = storing.then(write);
  storing = written.catch(() => {});
  return written;
}

/** `verdict` is true, false, or null for neither. A saved search keeps its marks at once. */
export function mark(shots, verdict) {
  const { search } = state;
  for (const shot of shots) verdict === null ? search.marks.delete(shot) : search.marks.set(shot, verdict);
  emit("marks");
  const marks = Object.fromEntries(shots.map((shot) => [shot, verdict]));
  inTurn(() => search.id !== null && call("PATCH", `saved/${search.id}/marks`, marks)).catch((error) =>
    toast(`the mark wasn't saved: ${error.message}`, true));
}

export const toggleMark = (shot, verdict) => mark([shot], state.search.marks.get(shot) === verdict ? null : verdict);

export function save(name, asNew) {
  const [{ search }, body] = [state, { ...request(), name }];
  return inTurn(async () => {
    const saved = await (asNew ? call("POST", "saved", body) : call("PUT", `saved/${search.id}`, body));
    Object.assign(search, { id: saved.id, name: saved.name, changed: false });
    emit("query");
  });
}

const marksOf = ({ right, wrong }) => new Map([...right.map((shot) => [shot, true]), ...wrong.map((shot) => [shot, false])]);

export const examplesOf = (saved) => Object.keys(KINDS).flatMap((kind) => saved[kind].map((one) => ({ ...one, kind })));

export async function load(id) {
  const saved = await inTurn(() => get(`saved/${id}`));
  const examples = examplesOf(saved);
  for (const one of examples) one.size = (await get(`pictures/${one.picture}/size`)).size;
  start({ id, name: saved.name, examples, text: saved.text, within: saved.within, marks: marksOf(saved) });
}

/** Whether going on to another search would lose marks that took work. */
export const hasUnsavedMarks = () => state.search.id === null && state.search.marks.size > 0;
