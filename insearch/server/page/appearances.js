// From when to when the target is on screen. Appearances hang on the results that they were made for, and go with them.

import { resultOf } from "./analysis.js";
import { call } from "./api.js";
import { count, h, icon, redraw, sentence } from "./dom.js";
import { withPictures } from "./pictures.js";
import { isForQuery, on, state } from "./state.js";

/** The target is followed round all the confident hits, and round this many of the others. */
const DOUBTFUL = 20;

/** The bar above the hits, which offers the work, shows its progress, and totals the screen time. */
export const appearancesBar = h(".appearances", { role: "status" });

/** While a target is being followed: the `results` that it is for, its `stop` function, and its `job` as last seen. */
let following = null;
let onfound;

/** `found` is called when results have got their appearances. */
export function setUpAppearances(found) {
  onfound = found;
  for (const name of ["search", "results"]) on(name, () => {
    if (following && (following.results !== state.results || !isForQuery() || state.status !== "ready")) following.stop();
    show();
  });
}

/** Those of some results, in one `file` or in all. One goes when a shot that it lies in is marked wrong. */
export const appearancesOf = (results, file) =>
  (results?.followed?.appearances ?? []).filter((one) => (!file || one.file === file) && !one.shots.some((shot) => state.marks.get(shot) === false));

export function screenTime(appearances) {
  const sure = appearances.filter((one) => one.confident && one.start !== null);
  return `${sure.reduce((sum, one) => sum + one.end - one.start, 0).toFixed(1)} s on screen, in ${count(sure.length, "appearance")}`;
}

/** The target's box at a time. Between two points of a track it moves in a straight line. */
export function boxAt({ track }, time) {
  const next = track.findIndex((point) => point.time > time);
  if (next <= 0) return track.at(next).box;
  const [from, to] = [track[next - 1], track[next]];
  return from.box.map((edge, side) => edge + ((to.box[side] - edge) * (time - from.time)) / (to.time - from.time));
}

const canFollow = () => state.status === "ready" && isForQuery() && state.results.hits.some((hit) => hit.start !== null);

export async function follow() {
  if (following || !canFollow() || state.results.followed) return;
  const [{ results }, stopper] = [state, new AbortController()];
  const own = (following = { results, job: null, stop: () => (stopper.abort(), (following = null), show()) });
  const top = Math.min(results.hits.findLastIndex((hit) => hit.confident) + 1 + DOUBTFUL, results.hits.length);
  show();
  try {
    // The request isn't aborted, since only its answer tells which job to cancel.
    const job = await withPictures(results.query.examples, () => call("POST", "appearances", { ...results.request, top }));
    results.followed = await resultOf(job, stopper.signal, (seen) => ((own.job = seen), show()));
    const verdicts = new Map(results.followed.hits.map(({ shot, confident, probability }) => [shot, { confident, probability }]));
    results.hits = results.hits.map((hit) => ({ ...hit, ...verdicts.get(hit.shot) })); // following may lift a hit, or drop it
    onfound();
  } finally {
    if (following === own) own.stop();
  }
}

function show() {
  const { results } = state;
  const [job, total] = [following?.job, results?.followed && screenTime(appearancesOf(results))];
  const view = !canFollow() ? null : total ? "done" : following ? "following" : "offer";
  const views = {
    offer: () => [h("span.quiet", {}, "A hit is a whole shot. Follow the target to learn from when to when it is on screen."),
      h("button", { onclick: follow, title: "Read the video round the best hits again (A)" }, "Find appearances")],
    following: () => [h("span", {}, job?.state === "queued" ? "Waiting its turn…" : "Following the target…"),
      h("progress", { "aria-label": "Followed so far" }), h("button", { onclick: () => following.stop() }, "Stop")],
    done: () => [h("b", {}, total), h("span.quiet", {}, "Open a hit to watch its box follow the target."),
      results.followed.warnings.filter((text) => !results.warnings.includes(text)).map((text) => h("p.warning", {}, icon("warning"), sentence(text)))],
  };
  redraw(appearancesBar, [view, total, job?.state === "queued"], () => view && views[view]());
  if (view === "following" && job) appearancesBar.querySelector("progress").value = job.fraction;
}
