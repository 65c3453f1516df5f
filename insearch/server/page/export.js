// Saving the hits on screen, their appearances, or copies as a file.

import { send, url } from "./api.js";
import { appearancesOf } from "./appearances.js";
import { ask, h } from "./dom.js";
import { catchUp } from "./saving.js";
import { hasIndexChanged, isForQuery, run, state } from "./state.js";
import { asLists } from "./subject.js";

const FORMATS = {
  csv: ["CSV", "for a spreadsheet"],
  edl: ["EDL", "all in a row, for a video editor"],
  json: ["JSON", "with all the evidence"],
  trec: ["TREC run", "for scoring"],
};

const option = (name, value, label, note, attributes) =>
  h("label.option", {}, h("input", { type: "radio", name, value, required: true, ...attributes }), h("b", {}, label), h("span.quiet", {}, note));

/** Whether the hits lack a shot that is marked right, or were found with a mark that has changed since. */
function misleads({ hits, marks, query }) {
  const shots = new Set(hits.map((hit) => hit.shot));
  return (!query.within && asLists(state.marks).right.some((shot) => !shots.has(shot)))
    || [...marks].some(([shot, verdict]) => state.marks.get(shot) !== verdict);
}

export async function exportHits() {
  await catchUp();
  if (state.status === "loading" || !isForQuery() || hasIndexChanged() || misleads(state.results)) await run(state.results?.top);
  const { marks, results } = state;
  if (!results?.hits.length) return;
  const all = results.hits.filter((hit) => marks.get(hit.shot) !== false);
  const sets = {
    right: ["Marked right", all.filter((hit) => marks.get(hit.shot))],
    sure: ["Confident or marked right", all.filter((hit) => hit.confident || marks.get(hit.shot))],
    all: ["All but those marked wrong", all],
  };
  const appearances = appearancesOf(results).filter((one) => one.confident);
  if (results.followed) sets.appearances = ["Confident appearances, from in to out", appearances];
  const first = appearances.length ? "appearances" : sets.sure[1].length ? "sure" : "all";
  const content = h(".options", {},
    h("fieldset", {}, h("legend", {}, "Which hits"), Object.entries(sets).map(([value, [label, hits]]) =>
      option("hits", value, label, hits.length.toLocaleString("en"), { checked: value === first, disabled: !hits.length }))),
    h("fieldset", {}, h("legend", {}, "Format"), Object.entries(FORMATS).map(([value, text]) =>
      option("format", value, ...text, { checked: value === "csv" }))));
  const fitFormats = () => {
    const trec = content.querySelector("[value=trec]");
    trec.disabled = Boolean(content.querySelector("[value=appearances]:checked")); // a run ranks shots
    if (trec.disabled && trec.checked) content.querySelector("[value=csv]").checked = true;
  };
  content.addEventListener("change", fitFormats);
  fitFormats();
  if (!(await ask("Export", content, { export: "Export" }))) return;
  const [which, format] = [...content.querySelectorAll(":checked")].map((input) => input.value);
  const title = state.search.saved?.name ?? "insearch";
  if (which === "appearances") return download(format, { appearances, title });
  const hits = sets[which][1].map((hit) => (format === "json" || format === "csv" ? hit : { ...hit, evidence: {} }));
  return download(format, { hits, title, ...asLists(marks) });
}

/** A link that saves an appearance or a copy as a video file. Nothing for a photo, or past the server's limit. */
export const clipLink = ({ name, start, end, video_track }) => start !== null && end - start <= state.info.limits.cut_seconds
  && h("a.button", { href: url("cut", { name, start, end, video_track }), download: true }, "Save clip");

export async function download(format, request) {
  const response = await send("POST", url(`export/${format}`), request);
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: `${request.title}.${format === "trec" ? "txt" : format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
