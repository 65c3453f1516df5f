// The people of the archive: their faces in groups, which a user names, merges and corrects.

import { resultOf } from "./analysis.js";
import { call, get, url } from "./api.js";
import { $, ask, choice, count, failure, fill, h, icon, iconButton, nameField, notice, placeholders, toast } from "./dom.js";
import { takeFrame } from "./pictures.js";
import { leave } from "./saving.js";
import { refreshInfo, run, start, state } from "./state.js";
import { viewFile } from "./viewer.js";

const AT_ONCE = 60;
const ORDERS = { typical: "Typical first", doubtful: "Doubtful first" };

/** Ends the requests of the view that is shown. */
let showing;

/** Begins a view, and returns its content with the signal that ends it. */
function begin(...toolbar) {
  showing?.abort();
  const content = h(".content", {}, placeholders(6));
  fill($("people"), h(".toolbar", {}, toolbar), content);
  return [content, (showing = new AbortController()).signal];
}

const labelOf = ({ id, name }) => name ?? `Person ${id}`;
const portrait = (face) => h("img.cover", { src: url(`people/faces/${face}`), alt: "", loading: "lazy" });

/** A grid of the `first` items, and a button that adds those which `list(offset)` resolves to. */
function paged(first, list, draw) {
  const grid = h(".grid");
  const add = (items) => (grid.append(...items.map(draw)), (more.hidden = items.length < AT_ONCE));
  const onclick = () => ((more.disabled = true), list(grid.children.length).then(add).finally(() => (more.disabled = false)));
  const more = h("button.more", { onclick }, "More");
  add(first);
  return [grid, more];
}

export async function showPeople() {
  const chosen = new Set();
  const merging = h("button", { disabled: true, onclick: () => merge([...chosen]), title: "Tick two or more groups of one person" }, "Merge");
  const tools = h(".row");
  const [content, signal] = begin(h("h2", {}, "People"), tools);
  const choose = (person, isChosen) => (chosen[isChosen ? "add" : "delete"](person), (merging.disabled = chosen.size < 2));
  const list = (offset) => get("people/overview", { offset, limit: AT_ONCE }, signal);
  try {
    const { grouped, people } = await list(0);
    if (!grouped) return fill(content, offer());
    fill(tools, h("button.plain", { onclick: forget }, "Forget everyone"), merging);
    fill(content, people.length ? paged(people, async (offset) => (await list(offset)).people, (person) => tile(person, choose))
      : notice("frame", "Nobody is here", "The archive has no face that is clear or seen twice."));
  } catch (error) {
    if (!signal.aborted) fill(content, failure("The people can't be listed", error, showPeople));
  }
}

const offer = () =>
  notice("frame", "Who is in this archive?",
    "Group its faces by person, then name those whom you know. The groups are kept in the index, and take in the media that are added later.",
    h("button.primary", { onclick: group }, "Group the faces"));

async function group() {
  const [content, signal] = begin(h("h2", {}, "People"));
  const bar = h("progress", { "aria-label": "Grouped so far" });
  fill(content, notice("frame", "Grouping the faces", null, bar, h("button", { onclick: showPeople }, "Stop")));
  try {
    await resultOf(await call("POST", "people"), signal, ({ fraction }) => (bar.value = fraction));
    await showPeople();
  } catch (error) {
    if (!signal.aborted) fill(content, failure("The faces can't be grouped", error, group));
  }
}

function tile(person, choose) {
  const label = labelOf(person);
  const element = h("article.tile", { "data-person": person.id },
    h("button.stage", { onclick: () => showPerson(person), "aria-label": `Open ${label}` }, portrait(person.face), h("span.badge", {}, count(person.count, "shot"))),
    h(".caption", {},
      h("input", { type: "checkbox", "aria-label": `Choose ${label}`, onchange: ({ target }) => choose(person, target.checked) }),
      h(person.name ? "b.name" : "span.name.quiet", { title: label }, label),
      iconButton("rename", `Name ${label}`, async () => (await rename(person)) && (choose(person, false), element.replaceWith(tile(person, choose))))));
  return element;
}

async function showPerson(person, order = "typical") {
  const label = labelOf(person);
  const [heading, undoing] = [h("h2.name", { title: label }, label), h(".row")];
  const [content, signal] = begin(iconButton("back", "All people", showPeople), heading, undoing,
    choice("Order", ORDERS, order, (chosen) => showPerson(person, chosen)),
    h("button", { onclick: async () => (await rename(person)) && showPerson(person, order) }, icon("rename"), person.name ? "Rename" : "Name"),
    h("button.primary", { onclick: () => search(person) }, "Search"));
  const list = (offset) => get(`people/${person.id}/faces`, { offset, limit: AT_ONCE, doubtful_first: order === "doubtful" }, signal);

  async function takeOut(face) {
    const { id: other } = await change("POST", `people/${person.id}/take-out`, { shot: face.shot, face: face.id });
    const gone = await get(`people/${other}/faces`, { limit: 1000 }, signal); // the shot's other keyframes may have it too
    for (const { id } of gone) content.querySelector(`[data-face="${id}"]`)?.remove();
    const undo = async () => (await change("POST", `people/${person.id}/merge`, { other }), showPerson(person, order));
    fill(undoing, h("span.quiet", {}, `Moved to person ${other}`), h("button.plain", { onclick: undo }, icon("undo"), "Undo"));
  }

  const draw = (face) => h("article.tile", { "data-face": face.id },
    h("button.stage", { onclick: () => open(face), "aria-label": `Open ${face.shot}` }, portrait(face.id)),
    h(".caption", {}, h("span.name.quiet", { title: face.shot }, face.shot), iconButton("wrong", `This isn't ${label}`, ({ detail }) => detail < 2 && takeOut(face))));
  try {
    fill(content, paged(await list(0), list, draw));
  } catch (error) {
    if (!signal.aborted) fill(content, failure("The faces can't be listed", error, showPeople));
  }
}

const shotOf = (face) => get("shot", { id: face.shot, around: 0 });

async function open(face) {
  const { shot, file } = await shotOf(face);
  viewFile(file, shot.start === null ? null : shot);
}

/** Someone who has no name yet is sought by their most typical face. */
async function search(person) {
  const query = person.name ? { others: { named: [person.name] } } : { examples: [await exampleOf(person)] };
  await leave(() => (start({ query }, `Searched for ${labelOf(person)}`), (location.hash = "search")));
}

async function exampleOf(person) {
  const [face] = await get(`people/${person.id}/faces`, { limit: 1 });
  const { shot } = await shotOf(face);
  const moment = face.time === null ? { page: shot.number } : { time: face.time, video_track: shot.video_track };
  const { id, size } = await takeFrame({ name: shot.file_name, ...moment });
  return { kind: "person", picture: id, size, box: face.box, mask: null };
}

/** Makes a change to the people. The hits of a name depend on them. */
async function change(...request) {
  const answer = await call(...request);
  await refreshInfo();
  if (state.search.query.others.named) run();
  return answer;
}

/** Resolves to whether `person.name` has been changed. */
async function rename(person) {
  const [field, input] = nameField(person.name ?? "");
  input.required = !person.name;
  const hint = person.name ? "Leave it empty to take the name away." : "A search for the name finds every group that has it.";
  if (!(await ask("Who is this?", [field, h("p.quiet", {}, hint)], { save: "Save" }))) return false;
  person.name = (await change("PATCH", `people/${person.id}`, { name: input.value.trim() || null })).name;
  return true;
}

/** The one that stays is the most often seen of those that have a name, or else of all. */
async function merge(people) {
  const [kept, ...others] = people.toSorted((a, b) => !a.name - !b.name || b.count - a.count);
  const text = h("p", {}, h("b", {}, labelOf(kept)), ` will have all the faces of ${others.map(labelOf).join(", ")}.`);
  if (!(await ask("Are these one person?", text, { merge: "Merge" }))) return;
  try {
    for (const { id } of others) await change("POST", `people/${kept.id}/merge`, { other: id });
    toast(`merged ${count(people.length, "group")}`);
  } finally {
    await showPeople();
  }
}

async function forget() {
  const text = h("p", {}, "All groups, names and corrections will be gone for good. The faces stay in the index.");
  if (!(await ask("Forget everyone?", text, { forget: "Forget" }, true))) return;
  await change("DELETE", "people");
  await showPeople();
}
