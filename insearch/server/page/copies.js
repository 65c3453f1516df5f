// Which stretches of a video are in the archive, and which footage recurs within it.

import { resultOf } from "./analysis.js";
import { call, get, url } from "./api.js";
import { $, baseName, count, exactClock, failure, fill, h, icon, notice, sentence } from "./dom.js";
import { clipLink, download } from "./export.js";
import { state } from "./state.js";
import { viewFile } from "./viewer.js";

const ROWS_AT_ONCE = 200;

const picker = h("input", { type: "file" });
const summary = h("h2", { role: "status" }, "Copies");
const exports = h(".row");
const content = h(".content");
let running;

export function setUpCopies() {
  picker.addEventListener("change", () => (picker.files.length && findCopies(picker.files[0]), (picker.value = "")));
  fill($("copies"), h(".toolbar", {}, summary, exports, h("button", { onclick: () => findCopies() }, "Within the archive"),
    h("button", { onclick: () => picker.click() }, icon("add"), "Choose a video")), content);
  addEventListener("jobended", ({ detail: job }) => job.action === "remove" && exports.firstChild && reset());
  reset();
}

function reset() {
  running?.abort();
  fill(summary, "Copies");
  fill(exports);
  fill(content, notice("frame", "Where does this footage come from?",
    "Drop a video anywhere on this page to learn which of its stretches are in the archive, even if they are cropped, mirrored or regraded.",
    h("button.primary", { onclick: () => picker.click() }, "Choose a video")));
}

/** Without a `file`, it finds what recurs within the archive. */
export async function findCopies(file) {
  reset();
  location.hash = "copies";
  const { signal } = (running = new AbortController());
  const [stage, bar] = [h("p", {}, file ? "Sending it to the server…" : "Starting…"), h("progress", { "aria-label": "Searched so far" })];
  const subject = file ? `of ${file.name}` : "within the archive";
  fill(content, notice("frame", `Finding copies ${subject}`, null, stage, bar, h("button", { onclick: reset }, "Stop")));
  try {
    const most = state.info.limits.video_bytes;
    if (file?.size > most) throw new Error(`it is larger than the ${most / 2 ** 30} GiB that an upload may be; use the command line`);
    const job = await (file ? call("POST", `copies/upload?${new URLSearchParams({ name: file.name })}`, file, signal) : call("POST", "copies", {}));
    const { copies, warnings } = await resultOf(job, signal, (seen) => {
      stage.textContent = seen.state === "queued" ? "Waiting its turn…" : "Comparing it with the archive…";
      bar.value = seen.fraction;
    });
    fill(summary, count(copies.length, "copy", "copies"), h("span.quiet", {}, ` ${subject}`));
    fill(exports, copies.length > 0 && ["csv", "edl", "json"].map((format) =>
      h("button.plain", { onclick: () => download(format, { copies, title: "copies" }) }, `Export ${format.toUpperCase()}`)));
    fill(content, warnings.map((text) => h("p.warning", {}, icon("warning"), sentence(text))),
      copies.length ? table(copies) : notice("frame", "No copies were found", file ? "No stretch of it is in the archive." : "Nothing recurs."));
  } catch (error) {
    if (!signal.aborted) fill(content, failure("Copies can't be sought", error, () => findCopies(file)));
  }
}

function table(copies) {
  const body = h("tbody");
  const more = h("button.more", { onclick: () => addRows() }, "More copies");
  const addRows = () => {
    body.append(...copies.slice(body.children.length, body.children.length + ROWS_AT_ONCE).map(row));
    more.hidden = body.children.length === copies.length;
  };
  addRows();
  return [h("table.copies", {}, h("thead", {}, h("tr", {}, ["This stretch", "is this one in the archive", "How", ""].map((text) => h("th", {}, text)))), body), more];
}

function row(copy) {
  const how = [copy.mirrored && "mirrored", Math.abs(copy.speed - 1) > 0.05 && `at ${copy.speed} times the speed`, !copy.exact && "times estimated"];
  return h("tr", {},
    h("td", {}, place(copy.query_file, copy.query_name, copy.query_start, copy.query_end, copy.query_video_track)),
    h("td", {}, place(copy.file, copy.name, copy.start, copy.end, copy.video_track)),
    h("td", {}, [...how, `${Math.round(100 * copy.score)}% alike`].filter(Boolean).join(", ")),
    h("td", {}, clipLink(copy)));
}

/** One side of a copy. That of an indexed file, which has a `name`, can be opened. */
function place(path, name, start, end, track) {
  const text = h("span.where", {}, h("b", { title: path }, baseName(path)), start !== null && h("span.quiet", {}, `${exactClock(start)} to ${exactClock(end)}`));
  if (!name) return text;
  const open = async () => {
    const [{ shot }] = await get("shots", { name, limit: 1 });
    viewFile((await get("shot", { id: shot, around: 0 })).file, start === null ? null : { start, end, video_track: track });
  };
  const src = url("frame", { name, time: (start + end) / 2, side: 240, video_track: track });
  return h("button.plain", { onclick: open }, h("img", { src, alt: "", loading: "lazy", onerror: ({ target }) => target.remove() }), text);
}
