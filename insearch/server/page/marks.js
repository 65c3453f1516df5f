// The count of marks above the hits, and the list in which every mark can be seen and changed.

import { get } from "./api.js";
import { canTeach, teach } from "./concepts.js";
import { ask, baseName, clock, count, fitted, h, icon, redraw } from "./dom.js";
import { sync } from "./saving.js";
import { mark, marksSetAside, remember, run, state, toggleMark } from "./state.js";
import { asLists, changesBetween } from "./subject.js";
import { showMark, small, verdictButtons } from "./tiles.js";

export const tally = h("span.tally");
export const setAside = h("span.set-aside");

export function showTally() {
  const { right, wrong } = asLists(state.marks);
  redraw(tally, [right.length, wrong.length], () => state.marks.size > 0 && [
    h("button.plain", { onclick: listMarks, title: "See and change the marks" },
      h("span.right", {}, icon("right"), `${right.length} right`), h("span.wrong", {}, icon("wrong"), `${wrong.length} wrong`)),
    h("button.plain", { onclick: clearMarks }, "Clear"),
    canTeach() && h("button.plain", { onclick: teachFromMarks }, "Teach a concept"),
  ]);
  const { size } = state.marks.size ? [] : marksSetAside();
  redraw(setAside, size ?? 0, () => size > 0 && [
    h("span.quiet", {}, `${count(size, "mark")} for an earlier query`),
    h("button.plain", { onclick: () => replaceMarks(marksSetAside(), "Took over the marks") }, size === 1 ? "Use it here" : "Use them here"),
  ]);
}

async function teachFromMarks() {
  await sync();
  await teach(state.search.saved?.name ?? "", asLists(state.marks));
}

function replaceMarks(marks, label) {
  const [before, { query }] = [state.marks, state.search];
  remember(label, () => (mark(changesBetween(marks, before), query), run()));
  mark(changesBetween(before, marks));
  return run();
}

export async function clearMarks() {
  await sync();
  const text = h("p", {}, `${count(state.marks.size, "mark")} will be taken off.`);
  if (await ask("Clear the marks?", text, { clear: "Clear them" }, true)) await replaceMarks(new Map(), "Cleared the marks");
}

/** Shots that are marked wrong come first, since the results no longer have them. */
export async function listMarks() {
  await sync();
  const before = state.marks;
  const { right, wrong } = asLists(before);
  const list = h(".scrolls");
  const onScreen = new IntersectionObserver((sightings) => {
    for (const { target } of sightings.filter((one) => one.isIntersecting)) onScreen.unobserve(target), describe(target);
  });
  for (const [title, shots] of [["Marked wrong", wrong], ["Marked right", right]].filter(([, some]) => some.length)) {
    list.append(h("h3", {}, title), h(".grid", {}, shots.map(markedTile)));
  }
  for (const tile of list.querySelectorAll(".tile")) onScreen.observe(tile);
  await ask("Marks", [h("p.quiet", {}, "Press a mark again to take it off."), list], {});
  onScreen.disconnect();
  if (changesBetween(before, state.marks).length) await run();
}

function markedTile(shot) {
  const onclick = ({ target }) => {
    const verdict = target.closest("[data-verdict]")?.dataset.verdict;
    if (verdict) toggleMark(shot, verdict === "right"), showMark(tile);
  };
  const tile = h("article.tile", { "data-shot": shot, "aria-label": shot, onclick },
    h(".stage"), h(".caption", {}, h("span.name", {}, shot), verdictButtons(0)));
  showMark(tile);
  return tile;
}

async function describe(tile) {
  const [stage, name] = tile.querySelectorAll(".stage, .name");
  try {
    const { shot, file } = await get("shot", { id: tile.dataset.shot, around: 0 });
    stage.append(fitted(file.size, small(shot.keyframe)), shot.start === null ? "" : h("span.badge", {}, clock(shot.start)));
    Object.assign(name, { textContent: baseName(file.path), title: file.path });
  } catch (error) {
    stage.append(h(".no-picture", {}, error.status === 404 ? "No longer in the collection" : "No picture"));
  }
}
