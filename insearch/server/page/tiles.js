// The thumbnails of hits and shots, and a video's timeline.

import { thumbnail } from "./api.js";
import { baseName, boxStyle, clock, exactClock, fitted, h, iconButton, percent } from "./dom.js";
import { state } from "./state.js";

export const CONFIRMATIONS = { face: "known by the face", look: "known by its look", shot: "the whole shot" };

const wordsIn = (hit, channel) => Object.values(hit.evidence).find((kind) => kind[channel])?.[channel].text;
const quoted = (words, how) => words && h("q", { title: `${how}: ${words}` }, words);

/** A blank shot has no keyframe, and one that has been removed no longer gives its thumbnail. */
export function small(keyframe) {
  const src = thumbnail(keyframe);
  const none = () => h(".no-picture", {}, "No picture");
  return src ? h("img", { loading: "lazy", decoding: "async", alt: "", src, onerror: ({ target }) => target.replaceWith(none()) }) : none();
}

export const hitBox = (hit) => hit.box && h(hit.confident ? ".box.sure" : ".box.unsure", { style: boxStyle(hit.box, hit.size) });

export const verdictButtons = (tabindex) =>
  Object.entries({ right: "Right (Y)", wrong: "Wrong (N)" }).map(([verdict, label]) => iconButton(verdict, label, null, { "data-verdict": verdict, tabindex }));

/** Which page or further video track of its file a hit is in, or "". Its shot's id ends in "#2" or in "#track1-50". */
export function partOf({ shot, start }) {
  const [, page, track] = shot.match(/#(?:(\d+)|track(\d+)-\d+)$/) ?? [];
  return track ? `track ${track}` : page && start === null ? `page ${Number(page) + 1}` : "";
}

export function hitTile(hit, rank) {
  const when = [hit.time !== null && clock(hit.time), partOf(hit)].filter(Boolean).join(" · ");
  const label = `${rank}. ${baseName(hit.file)} ${when}, ${hit.confident ? "confident" : "not confident"}`;
  const tile = h("article.tile", { tabindex: -1, "aria-label": label, "data-shot": hit.shot },
    h(".stage", {}, fitted(hit.size, small(hit.keyframe), hitBox(hit)), when && h("span.badge", {}, when)),
    h(".caption", {}, h("span.rank", {}, rank), h("span.name", { title: hit.file }, baseName(hit.file)), verdictButtons(-1)),
    quoted(wordsIn(hit, "speech"), "Said"), quoted(wordsIn(hit, "ocr"), "Shown"));
  tile.classList.toggle("confident", hit.confident);
  return tile;
}

/** Brings an element with `data-shot`, and its buttons with `data-verdict`, into line with the shot's mark. */
export function showMark(element) {
  const verdict = { true: "right", false: "wrong" }[state.marks.get(element.dataset.shot)] ?? "";
  if (element.dataset.mark === verdict) return;
  element.dataset.mark = verdict;
  for (const button of element.querySelectorAll("[data-verdict]")) button.setAttribute("aria-pressed", button.dataset.verdict === verdict);
}

/**
 * Where `hits` fall in a video. One that isn't confident is as tall as its score. `onpick` is given the hit that was clicked.
 * Where there are `appearances`, they stand out in place of the hits, and `onpick` is also given the one that was clicked.
 */
export function timeline(duration, hits, onpick, appearances = []) {
  const stretches = appearances.map((one) => {
    const style = { left: percent(one.start, duration), width: percent(one.end - one.start, duration) };
    const title = [`${exactClock(one.start)} to ${exactClock(one.end)}`, CONFIRMATIONS[one.confirmed_by], !one.confident && "not confident"];
    const onclick = (event) => (event.stopPropagation(), onpick(hits.find((hit) => one.shots.includes(hit.shot)) ?? hits[0], one));
    const button = h(one.confident ? "button.appearance" : "button.appearance.doubtful", { style, title: title.filter(Boolean).join(", "), onclick });
    return Object.assign(button, { appearance: one });
  });
  const spans = hits.toReversed().map((hit) => {
    const style = { left: percent(hit.start, duration), width: percent(hit.end - hit.start, duration), "--score": hit.score };
    const title = `${clock(hit.start)} to ${clock(hit.end)}${hit.confident ? ", confident" : ""}`;
    const onclick = (event) => (event.stopPropagation(), onpick(hit));
    const span = h(hit.confident ? "button.sure" : "button.unsure", { style, title, tabindex: -1, "data-shot": hit.shot, onclick });
    showMark(span);
    return span;
  });
  return h(".timeline", {}, h("span", {}, clock(0)), h(stretches.length ? ".track.followed" : ".track", {}, spans, stretches), h("span", {}, clock(duration)));
}
