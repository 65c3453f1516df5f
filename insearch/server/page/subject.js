// Queries and marks as plain values, and the rule that says which marks count for which query.
//
// A query is {examples, concepts, text, others, within}, and is never changed in place. An example is {kind, picture, size,
// box, mask}. `others` has its other clauses in the API's form: a description, names, and keywords that a program saved.
// A sheet is {query, marks}: the marks that were made for that query, as [shot, verdict] pairs. A verdict is true for
// right, false for wrong, or null where the mark was taken off.

export const KINDS = { object: "Object", person: "Person", place: "Place" };
export const NO_QUERY = { examples: [], concepts: [], text: [], others: {}, within: null };

/** The intersection over union from which two boxes show the same thing. Moving a corner stays above it, and the next face doesn't reach it. */
const SAME_BOX = 0.4;
/** The share of a region that a face must fill for the region to show a person. It is about that of a standing figure's face. */
const FACE_SHARE = 0.015;

export const asExample = ({ picture, box, mask }) => ({ picture, box, mask });

/** The query in the API's form. */
export function asRequest({ examples, concepts, text, others, within }) {
  const kinds = Object.keys(KINDS).map((kind) => [kind, examples.filter((one) => one.kind === kind).map(asExample)]);
  return { ...Object.fromEntries(kinds), concept: concepts, text, ...others, within };
}

/** The query of a saved search as the API gives it. Its examples lack their `size`. */
export function queryOf(saved) {
  const examples = Object.keys(KINDS).flatMap((kind) => saved[kind].map((one) => ({ ...one, kind })));
  const known = [...Object.keys(asRequest(NO_QUERY)), "right", "wrong"];
  const others = Object.entries(saved).filter(([kind, given]) => Array.isArray(given) && given.length && !known.includes(kind));
  return { examples, concepts: saved.concept, text: saved.text, others: Object.fromEntries(others), within: saved.within };
}

export const labelOf = (example, { examples }) =>
  `${KINDS[example.kind]} ${examples.filter((one) => one.kind === example.kind).indexOf(example) + 1}`;

const equal = (a, b) => JSON.stringify(a) === JSON.stringify(b);

export const isEmpty = ({ examples, concepts, text, others }) => [examples, concepts, text, Object.keys(others)].every((some) => !some.length);
export const isSameQuery = (a, b) => equal(asRequest(a), asRequest(b));
export const differsOnlyInScope = (a, b) => isSameQuery({ ...a, within: null }, { ...b, within: null });

/**
 * Whether a shot that is right for one query is right for the other. That holds after adding a view of the same thing,
 * adjusting a box, narrowing the scope, or changing words that only lift a picture's hits.
 */
export function isSameSubject(a, b) {
  const words = ({ examples, concepts, text, others }) => (examples.length || concepts.length || others.named || others.description ? [] : text.map((phrase) => phrase.toLowerCase()));
  const things = ({ examples }) => [...Map.groupBy(examples, (one) => one.kind).values()];
  const isIn = ({ examples }) => (views) => views.some((one) => examples.some((other) => showSameThing(one, other)));
  return equal(a.concepts.toSorted(), b.concepts.toSorted()) && equal(words(a), words(b)) && equal(a.others, b.others)
    && things(a).length === things(b).length && things(a).every(isIn(b)) && things(b).every(isIn(a));
}

function showSameThing(a, b) {
  if (a.picture !== b.picture || a.mask !== b.mask) return false;
  if (!a.box || !b.box) return !a.box && !b.box && (Boolean(a.mask) || a.kind === b.kind);
  const both = area([0, 1, 2, 3].map((side) => (side < 2 ? Math.max : Math.min)(a.box[side], b.box[side])));
  return both >= SAME_BOX * (area(a.box) + area(b.box) - both);
}

const area = ([x1, y1, x2, y2]) => Math.max(x2 - x1, 0) * Math.max(y2 - y1, 0);

export const contains = ([x1, y1, x2, y2], [x, y]) => x1 <= x && x <= x2 && y1 <= y && y <= y2;

/** The faces whose centre lies in a box. */
export const facesIn = (box, faces) => faces.filter(([x1, y1, x2, y2]) => contains(box, [(x1 + x2) / 2, (y1 + y2) / 2]));

/** What a region of a picture most likely shows. */
export const likelyKind = (box, faces) => (facesIn(box, faces).some((face) => area(face) >= FACE_SHARE * area(box)) ? "person" : "object");

export const sheetsFor = (query, sheets) => sheets.filter((sheet) => isSameSubject(sheet.query, query));

/** The marks that count for a query, as a Map from shot to verdict. A later sheet overrules an earlier one. */
export function marksFor(query, sheets) {
  const latest = new Map(sheetsFor(query, sheets).flatMap((sheet) => sheet.marks));
  return new Map([...latest].filter(([, verdict]) => verdict !== null));
}

/** The sheets with more marks for a query. */
export function withMarks(sheets, query, marks) {
  const last = sheets.at(-1);
  if (!last || !isSameQuery(last.query, query)) return [...sheets, { query, marks }];
  return sheets.with(-1, { query, marks: [...new Map([...last.marks, ...marks])] });
}

/** The sheets without the marks for which `isDropped(shot, verdict, sheet)` holds. */
export const withoutMarks = (sheets, isDropped) =>
  sheets.map((sheet) => ({ ...sheet, marks: sheet.marks.filter((mark) => !isDropped(...mark, sheet)) })).filter((sheet) => sheet.marks.length);

/** The marks that turn one Map of marks into another. */
export const changesBetween = (before, after) =>
  [...new Set([...before.keys(), ...after.keys()])].filter((shot) => before.get(shot) !== after.get(shot)).map((shot) => [shot, after.get(shot) ?? null]);

/** A Map of marks in the API's form. */
export function asLists(marks) {
  const having = (verdict) => [...marks.keys()].filter((shot) => marks.get(shot) === verdict);
  return { right: having(true), wrong: having(false) };
}
