// Why a hit matched: the evidence in words, and the example beside the hit with their matched points joined.

import { call, frameUrl, pictureUrl, thumbnail } from "./api.js";
import { choice, count, fill, h, sentence, svg } from "./dom.js";
import { withPictures } from "./pictures.js";
import { KINDS, asExample } from "./subject.js";

const TRIED = 4; // how many examples of a kind are compared with the shot, to choose the one that is shown first
const MOST_LINES = 30;
const [WIDTH, HEIGHT, GAP] = [300, 240, 16]; // a pane's size and the gap between the two panes, in the figure's units
/**
 * The second look's `mismatch` up to which colours count as the same, and its `pattern` from which edges do. Among photos of
 * cartons, most right hits have less than this mismatch, and nine in ten look-alikes have more, with a pattern under 0.4.
 */
const [SAME_COLOURS, SAME_PATTERN] = [0.03, 0.5];
const CHANNELS = { words: "Fine details", scene: "Overall look", faces: "Face", speech: "Spoken words", ocr: "Shown words", description: "What is seen" };

const REASONS = {
  words: ({ inliers, expanded }) => (inliers ? `${count(inliers, "point")} in the same layout${expanded ? ", by way of another hit" : ""}` : "no layout in common"),
  scene: ({ similarity }) => `similarity ${similarity.toFixed(2)}`,
  faces: ({ cosine }) => `similarity ${cosine.toFixed(2)}`,
  description: ({ cosine }) => `similarity ${cosine.toFixed(2)}`,
  speech: ({ text }) => `“${text}”`,
  ocr: ({ text }) => `read as “${text}”`,
};

/** A channel that the page doesn't know, such as another package's, goes by its name and shows its figures as they are. */
const titleOf = (channel) => CHANNELS[channel] ?? channel;
const figures = ({ confident: _, ...rest }) =>
  Object.entries(rest).map(([name, value]) => `${name} ${typeof value === "number" ? Number(value.toFixed(2)) : value}`).join(", ");

/** `results` are those that the hit came with. */
export function explain(hit, shot, results, signal) {
  const verdict = results.marks.get(hit.shot) ? "You marked it right" : hit.confident ? "A confident match" : "Not confident: only one of the nearest";
  const percentage = Math.min(Math.floor(100 * hit.probability), 99); // rounding up would claim certainty, or confidence
  const kinds = Object.entries(hit.evidence).map(([kind, channels]) => {
    const examples = results.query.examples.filter((one) => one.kind === kind);
    return h(hit.confident ? "section" : "section.unsure", {},
      h("h3", {}, `Why it matched the ${kind in KINDS || kind === "concept" ? kind : "words"}`),
      examples.length > 0 && comparisons(kind, examples, shot, signal),
      h("dl.reasons", {}, kind === "concept" ? likelihoods(channels) : reasons(channels)));
  });
  return [h(hit.confident ? "p.verdict.sure" : "p.verdict.unsure", {}, verdict, h("span.quiet", {}, `probability ${percentage}%`)), kinds];
}

const row = (name, text, isSure) => [h("dt", {}, name), h(isSure ? "dd.sure" : "dd", {}, text)];
const likelihoods = (concepts) => Object.entries(concepts).map(([name, { score, confident }]) => row(name, `score ${score.toFixed(2)}`, confident));

function reasons(channels) {
  const lifted = { graph: "shots that look like it", neighbours: "the shots before and after" };
  const lifts = Object.keys(lifted).filter((name) => channels.fused?.[name] > 0.5).map((name) => lifted[name]);
  return [
    Object.entries(channels).filter(([name]) => name !== "fused").map(([name, found]) => row(titleOf(name), (REASONS[name] ?? figures)(found), found.confident)),
    channels.fused?.mismatch !== undefined && row("Second look", secondLook(channels.fused)),
    lifts.length > 0 && row("Lifted by", lifts.join(", and ")),
  ];
}

/** A mismatch is measured from that of the best hit, so a small one doesn't say that the colours are the example's. */
function secondLook({ mismatch, pattern }) {
  if (mismatch <= SAME_COLOURS) return "its colours fit about as well as those of any hit";
  return pattern >= SAME_PATTERN ? "the same pattern in other colours, perhaps because of the light"
    : "its colours and its pattern differ, so it may be a look-alike";
}

/** Shows the example that has the most in common with the shot, and lets the user go to the others. */
function comparisons(kind, examples, shot, signal) {
  const [figure, controls] = [h(".comparison", {}, h(".placeholder")), h(".row")];
  const answers = [];
  const compare = (at) => (answers[at] ??= withPictures([examples[at]], () =>
    call("POST", "compare", { kind, example: asExample(examples[at]), shot: shot.shot }, signal)));
  const fail = (error) => signal.aborted || fill(figure, h("p.quiet", {}, sentence(error.message)));

  async function show(at) {
    const found = await compare(at);
    const draw = (channel) => fill(figure, sideBySide(examples[at], shot, found.find((one) => one.channel === channel)));
    if (found.length) draw(found[0].channel);
    else fill(figure, h("p.quiet", {}, "Nothing in this example matches the shot point for point."));
    const numbers = Object.fromEntries(examples.map((_, number) => [number, `${KINDS[kind]} ${number + 1}`]));
    fill(controls,
      found.length > 1 && choice("Evidence", Object.fromEntries(found.map(({ channel }) => [channel, titleOf(channel)])), found[0].channel, draw),
      examples.length > 1 && choice("Example", numbers, String(at), (number) => show(Number(number)).catch(fail)));
  }

  async function showBest() {
    const worth = [];
    for (const at of examples.slice(0, TRIED).keys()) {
      const found = await compare(at).catch(() => []);
      worth.push(found.reduce((sum, one) => sum + 1 + one.points.length * (one.channel === "words" ? 10 : 1), 0));
    }
    await show(worth.indexOf(Math.max(...worth)));
  }

  showBest().catch(fail);
  return [figure, controls];
}

/** One picture, zoomed to a box, in its pane. `place` takes its pixels to the figure's units. */
function pane(left, size, box, sources, style) {
  const fitting = (width, height) => Math.min(WIDTH / width, HEIGHT / height);
  const zoom = Math.max(fitting(box[2] - box[0] + 8, box[3] - box[1] + 8) / 1.25, fitting(...size));
  const sides = [WIDTH / zoom, HEIGHT / zoom];
  const corner = sides.map((side, axis) => {
    const room = size[axis] - side;
    return room < 0 ? room / 2 : Math.min(Math.max((box[axis] + box[axis + 2] - side) / 2, 0), room);
  });
  const onerror = ({ target }) => target.remove();
  const element = svg("svg", { x: left, width: WIDTH, height: HEIGHT, viewBox: [...corner, ...sides].join(" ") },
    sources.map((href) => svg("image", { href, width: size[0], height: size[1], preserveAspectRatio: "none", onerror })),
    svg(`rect.${style}`, { x: box[0], y: box[1], width: box[2] - box[0], height: box[3] - box[1] }));
  return { element, place: (x, y) => [left + (x - corner[0]) * zoom, (y - corner[1]) * zoom] };
}

function sideBySide(example, shot, { example_box: bounds, box, size, time, keyframe, points }) {
  const here = pane(0, example.size, bounds, [pictureUrl(example.picture)], "target");
  const there = pane(WIDTH + GAP, size, box, [thumbnail(keyframe), frameUrl(shot, time)], "found");
  const pairs = points.map(([x, y, u, v], at) => {
    const [[x1, y1], [x2, y2]] = [here.place(x, y), there.place(u, v)];
    return svg("g.pair", { style: { "--hue": Math.round((300 * y1) / HEIGHT) + 30 } },
      at < MOST_LINES && svg("line", { x1, y1, x2, y2 }), svg("circle", { cx: x1, cy: y1, r: 2.5 }), svg("circle", { cx: x2, cy: y2, r: 2.5 }));
  });
  const label = `The example beside the hit${points.length ? `, with ${count(points.length, "matched point")}` : ""}`;
  return [
    svg("svg", { viewBox: `0 0 ${2 * WIDTH + GAP} ${HEIGHT}`, role: "img", "aria-label": label }, here.element, there.element, pairs),
    h(".sides.quiet", {}, h("span", {}, "Your example"), h("span", {}, "This shot")),
  ];
}
