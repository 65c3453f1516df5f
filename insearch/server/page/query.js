// The panel that says what to find, and the ways in which examples get into it.

import { pictureUrl } from "./api.js";
import { $, baseName, boxStyle, choice, count, fill, fitted, h, icon, iconButton, redraw, sentence, toast } from "./dom.js";
import { channelOffer, mayHave } from "./channels.js";
import { edit, facesOf } from "./editor.js";
import { resend, uploadFile } from "./pictures.js";
import { hasUnsavedChanges, leave, lossOf, refine, rename, saveAs, saving } from "./saving.js";
import { canSearch, change, isTaught, on, outbox, run, start, state, type, undo } from "./state.js";
import { KINDS, facesIn, isEmpty, labelOf, likelyKind } from "./subject.js";

let uploading = 0;
/** Counts the times that the server was given pictures again, after which the examples must load them again. */
let resent = 0;
const picker = h("input", { type: "file", multiple: true, hidden: true });
const parts = {
  head: h(".query-head"), notes: h(".notes", { role: "status" }), examples: h(".examples"), concepts: h(".concepts"),
  people: h(".concepts"), others: h(".others"), within: h(".within"), undo: h(".undo", { role: "status" }),
};
const words = h("input", { id: "words", type: "search", placeholder: "Words that are said", autocomplete: "off", "aria-describedby": "lifting" });
const lifting = h("small.quiet", { id: "lifting" });
const description = h("input", { id: "description", type: "search", placeholder: "Such as: a red tractor in snow", autocomplete: "off" });
const offers = { ocr: h(".offer"), description: h(".offer") };
const spoken = h(".field", {}, h("label", { for: "words" }, "Spoken words"), words, lifting, offers.ocr);
const described = h(".field", {}, h("label", { for: "description" }, "Description"), description, offers.description);
const go = h("button.primary.wide", {}, "Search");

export const pickPictures = () => picker.click();

export function setUpQuery() {
  picker.addEventListener("change", () => (addFiles([...picker.files]), (picker.value = "")));
  bindText(words, "words", ({ text }) => text, (text) => ({ text }));
  bindText(description, "description", ({ others }) => others.description ?? [], withOther("description"));
  const drop = h("button.drop", { type: "button", onclick: pickPictures }, icon("add"), "Add a picture", h("small", {}, "or drop or paste one"));
  const form = h("form", { onsubmit: submit }, parts.head, parts.notes, parts.examples, drop, picker, parts.people, parts.concepts, described, spoken, parts.others, parts.within, go, parts.undo);
  // The first click of a double click on a bin moves the next example's bin, or another button, under the pointer.
  form.addEventListener("click", (event) => event.detail > 1 && !parts.undo.contains(event.target) && event.stopPropagation(), true);
  fill($("query"), form);
  for (const name of ["search", "results", "info"]) on(name, show);
  addEventListener("jobended", ({ detail }) => detail.action === "channels" && state.status === "failed" && run());
  on("pictures", () => ((resent += 1), show()));
}

/** Typing changes the query without searching. An emptied box searches again, and Esc empties it in a way that can be undone. */
function bindText(input, name, textIn, changesFor) {
  const clear = (label) => textIn(state.search.query).length > 0 && change(changesFor([]), label);
  input.addEventListener("input", () => (input.value.trim() ? type(changesFor([input.value.trim()])) : clear()));
  input.addEventListener("keydown", (event) => event.key === "Escape" && (event.preventDefault(), clear(`Cleared the ${name}`)));
  on("search", () => {
    const text = textIn(state.search.query).join(" ");
    if (input.value.trim() !== text) input.value = text;
  });
}

/** The keys go to the hits at once, so that Y and N aren't typed into the words. Without hits they come back. */
async function submit(event) {
  event.preventDefault();
  const [from, hits] = [document.activeElement, $("results").querySelector(".content")];
  hits.focus({ preventScroll: true });
  await refine();
  if ([words, description].includes(from) && document.activeElement === hits) from.focus({ preventScroll: true });
}

function show() {
  const { query } = state.search;
  showHead();
  redraw(parts.examples, [query.examples, state.lost, uploading, resent], () =>
    [query.examples.map(card), Array.from({ length: uploading }, () => h(".placeholder"))]);
  showTicks(parts.concepts, "Concepts", state.concepts.map(({ name }) => name), ({ concepts }) => concepts, (concepts) => ({ concepts }));
  showTicks(parts.people, "People", state.names, ({ others }) => others.named ?? [], withOther("named"));
  redraw(parts.others, query.others, () => Object.entries(query.others).filter(([kind]) => !["named", "description"].includes(kind)).map(otherClause));
  redraw(parts.within, query.within, () => query.within && [
    h("span", { title: query.within }, "Only in ", h("b", {}, baseName(query.within))),
    iconButton("wrong", "Search everywhere", searchEverywhere),
  ]);
  const { speech, ocr } = state.info.channels;
  spoken.hidden = !speech && !ocr;
  spoken.firstChild.textContent = ocr ? "Words" : "Spoken words";
  words.placeholder = `Words that are ${[speech && "said", ocr && "shown"].filter(Boolean).join(" or ")}`;
  described.hidden = !mayHave("description") && !query.others.description;
  for (const [channel, isWanted] of [["ocr", query.text.length > 0], ["description", "description" in query.others]]) {
    redraw(offers[channel], [isWanted, state.info.channels[channel]?.files_without, channel in state.info.channels], () => isWanted && channelOffer(channel));
  }
  const seen = query.examples.length ? "a picture" : query.others.named ? "a person" : query.others.description ? "a description" : query.concepts.length > 0 && "a concept";
  lifting.textContent = seen ? `Beside ${seen}, words only lift its hits. They find none of their own.` : "";
  go.disabled = !canSearch();
  const step = state.history.at(-1);
  redraw(parts.undo, step?.label ?? null, () => step && [
    h("span.name.quiet", { title: step.label }, step.label),
    h("button.plain", { type: "button", onclick: undo, title: "Ctrl+Z" }, icon("undo"), "Undo"),
  ]);
}

function otherClause([kind, given]) {
  return h(".within", {}, h("span", { title: given.join(", ") }, `${kind}: `, h("b", {}, given.join(", "))),
    iconButton("wrong", `Remove the ${kind}`, () => change(withOther(kind)([]), `Removed the ${kind}`)));
}

export const searchEverywhere = () => change({ within: null }, "Widened the search");

function showHead() {
  const { query, saved } = state.search;
  const waiting = saved ? outbox.read(saved.id).flatMap((sheet) => sheet.marks).length : 0;
  const label = hasUnsavedChanges() || (waiting && saving.error) ? "Save" : waiting ? "Saving…" : "Saved";
  const startAfresh = () => leave(() => void start({}, "Started a new search"));
  redraw(parts.head, [saved?.id, saved?.name, isEmpty(query), label], () => [
    h("h1", { title: saved?.name }, saved?.name ?? "What to find"),
    saved && iconButton("rename", "Rename", () => rename(state.search.saved)),
    !isEmpty(query) && h("button.plain", { type: "button", onclick: saveAs }, label),
    (!isEmpty(query) || saved) && h("button.plain", { type: "button", onclick: startAfresh }, "New"),
  ]);
  const notes = [
    waiting && saving.error && `not saved yet: ${count(waiting, "mark")}, which this browser keeps until the server takes ${waiting === 1 ? "it" : "them"}`,
    saved && lossOf(saved.id),
    ...query.concepts.filter((name) => !isTaught(name)).map((name) => `the concept ${name} has been deleted, so the search goes without it`),
  ].filter(Boolean);
  redraw(parts.notes, notes, () => notes.map((text) => h("p.warning", {}, sentence(text))));
}

/**
 * A box to tick for each of the `known` names. One that has been deleted stays until it is unticked. `chosenIn` gives a
 * query's names, and `changesFor` the changes that give it others.
 */
function showTicks(part, legend, known, chosenIn, changesFor) {
  const chosen = chosenIn(state.search.query);
  const names = [...new Set([...known, ...chosen])];
  const box = (name) => {
    const onchange = ({ target: { checked } }) => {
      const others = chosenIn(state.search.query).filter((one) => one !== name);
      change(changesFor(checked ? [...others, name] : others), `${checked ? "Ticked" : "Unticked"} ${name}`);
    };
    return h("label", { title: name }, h("input", { type: "checkbox", value: name, onchange }), h("span.name", {}, name));
  };
  redraw(part, names, () => names.length > 0 && h("fieldset", {}, h("legend", {}, legend), names.map(box)));
  for (const input of part.querySelectorAll("input")) input.checked = chosen.includes(input.value);
}

/** For one of the kinds in a query's `others`: the changes that give it these values. */
const withOther = (kind) => (values) => {
  const { [kind]: _, ...others } = state.search.query.others;
  return { others: values.length ? { ...others, [kind]: values } : others };
};

/** A card outlasts the query that it was drawn for if the next looks the same, so it knows its example by its place. */
function card(example, at) {
  const label = labelOf(example, state.search.query);
  const replace = (verb, ...by) => change({ examples: state.search.query.examples.toSpliced(at, 1, ...by) }, `${verb} ${label}`);
  const openEditor = async (given) => {
    if ((await resend([example])).length) return pickPictures();
    const edited = await edit(given, { add: "Search" });
    if (edited) replace("Changed", edited.example);
  };
  const setKind = async (kind) => {
    const retyped = { ...example, kind };
    kinds.show(example.kind); // until the change is made
    if (kind === example.kind) return;
    await (kind === "person" && showsSeveral(retyped, await facesOf(example)) ? openEditor(retyped) : replace("Changed", retyped));
  };
  const kinds = choice("It shows", KINDS, example.kind, setKind);
  return h(".example", {},
    h("button.stage", { type: "button", onclick: () => openEditor(example), title: "Change what is marked", "aria-label": `Edit ${label}` },
      state.lost.includes(example) ? h(".no-picture", {}, "The picture is gone") : fitted(example.size,
        h("img", { src: pictureUrl(example.picture, 512), alt: "" }),
        example.mask && h("img.mask", { src: pictureUrl(example.mask, 512), alt: "" }),
        example.box && h(".box.target", { style: boxStyle(example.box, example.size) })),
      h("span.badge", {}, label)),
    h(".row", {}, kinds, iconButton("bin", `Remove ${label}`, () => replace("Removed"))));
}

const showsSeveral = ({ box, mask, size }, faces) => !mask && facesIn(box ?? [0, 0, ...size], faces).length > 1;

/** An example without a kind, which is then chosen by what the picture shows. */
const wholeOf = ({ id, size }) => ({ picture: id, size, kind: null, box: null, mask: null });

/** One picture alone opens in the editor. Several are taken whole, but for those in which a face must be chosen. */
export async function addFiles(files) {
  location.hash = "search";
  const pictures = await uploadAll(files);
  const isLost = ({ id }) => state.lost.some((example) => example.picture === id);
  const fresh = pictures.filter((picture) => !isLost(picture));
  if (fresh.length < pictures.length) (resent += 1), run();
  if (files.length === 1) return fresh.length > 0 && addPicture(fresh[0]);
  const examples = [];
  for (const example of fresh.map(wholeOf)) {
    const faces = await facesOf(example);
    example.kind = likelyKind([0, 0, ...example.size], faces);
    const marked = example.kind === "person" && showsSeveral(example, faces) ? (await edit(example, { add: "Add to this search" }))?.example : example;
    if (marked) examples.push(marked);
  }
  if (examples.length) await addExamples(examples);
}

async function uploadAll(files) {
  const most = state.info.limits.picture_bytes;
  const pictures = [];
  uploading += files.length;
  show();
  for (const file of files) {
    try {
      if (file.size > most) throw new Error(`it is larger than the ${most >> 20} MiB that a picture may be`);
      pictures.push(await uploadFile(file));
    } catch (error) {
      toast(`${file.name}: ${error.message}`, true);
    }
  }
  uploading -= files.length;
  show();
  return pictures;
}

const addExamples = (examples) => change({ examples: [...state.search.query.examples, ...examples] }, `Added ${count(examples.length, "picture")}`);

/** Lets the user mark the target in a picture, and searches with it. Resolves to whether they went on. */
export async function addPicture(picture) {
  const edited = await edit(wholeOf(picture), canSearch() ? { add: "Add to this search", fresh: "Start a new search" } : { add: "Search" });
  if (!edited) return false;
  location.hash = "search";
  if (edited.action === "fresh") return leave(() => void start({ query: { examples: [edited.example] } }, "Started a new search"));
  addExamples([edited.example]);
  return true;
}
