// The dialog in which the target is marked in a picture: by a box, a painted mask or a face.

import { get, pictureUrl } from "./api.js";
import { boxStyle, choice, dialog, fitted, h, icon, iconButton, isTyping, isUndo, sentence } from "./dom.js";
import { Mask } from "./mask.js";
import { uploadMask, withPictures } from "./pictures.js";
import { state } from "./state.js";
import { KINDS, contains, facesIn, likelyKind } from "./subject.js";

const TOOLS = { box: "Box", paint: "Paint", erase: "Erase" };
const GRIP = 14; // screen pixels round a corner that resize the box
const CLICK = 4; // screen pixels that a click may move
const STEP = 0.02; // the share of the picture's side by which an arrow key moves the box
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [1, -1], ArrowDown: [1, 1] }; // the axis and the direction
const WHOLE = { box: null, mask: null, strokes: [] };

/** Resolves to the boxes of the faces in an example's picture, or to none if the index doesn't look for faces. */
export const facesOf = async ({ picture }) =>
  (state.info.channels.faces ? withPictures([{ picture }], () => get(`pictures/${picture}/faces`)) : []);

/** Resolves to {action, example}, where `action` is a key of `buttons`, or to null. An example's kind may be null. */
export function edit(example, buttons) {
  return new Promise((resolve) => new Editor(example, buttons, resolve));
}

class Editor {
  faces = [];
  /** Earlier values of `marking`, for undoing. */
  history = [];

  constructor(example, buttons, resolve) {
    this.example = example;
    /** `strokes` are painted over `mask`, the id of the example's own. While `kind` is null, it follows what is marked. */
    this.marking = { box: example.box, mask: example.mask, strokes: [], kind: example.kind };
    this.mask = new Mask(example.size);
    this.outline = h(".box.target.grips");
    this.surface = fitted(example.size, h("img", { src: pictureUrl(example.picture), alt: "The example", draggable: "false" }), this.mask.canvas, this.outline);
    this.surface.addEventListener("pointerdown", (event) => this.drag(event));
    this.tools = choice("Tool", TOOLS, "box", (tool) => this.use(tool));
    this.kinds = choice("It shows", KINDS, example.kind, (kind) => this.change({ kind }));
    this.brush = h("input", { type: "range", min: 8, max: 120, value: 40, "aria-label": "Brush size" });
    this.undoButton = h("button.plain", { onclick: () => this.undo(), title: "Ctrl+Z" }, icon("undo"), "Undo");
    this.hint = h("p.hint", { role: "status" });
    this.buttons = Object.entries(buttons).map(([action, text], at) =>
      h(at ? "button" : "button.primary", { autofocus: !at, onclick: () => this.finish(action, resolve) }, text));
    this.dialog = dialog("editor", "Mark what to find",
      h("header", {}, h("h2", {}, "Mark what to find"), this.tools, this.brush, this.undoButton,
        h("button.plain", { onclick: () => this.change(WHOLE) }, "Whole picture"),
        iconButton("wrong", "Cancel", () => this.dialog.close())),
      h(".stage", {}, this.surface),
      h("footer", {}, h("span.quiet", {}, "It is"), this.kinds, this.hint, this.buttons.toReversed()));
    this.dialog.addEventListener("close", () => resolve(null));
    this.dialog.addEventListener("keydown", (event) => this.press(event));
    this.use(example.mask ? "paint" : "box");
    this.loading = Promise.all([this.loadMask(), this.findFaces()]).then(() => {
      // A kind that is just what the marked region suggests goes on following it.
      if (!this.history.length && this.marking.kind === likelyKind(this.region(), this.faces)) this.marking.kind = null;
      this.show();
    });
  }

  async loadMask() {
    if (!this.example.mask) return;
    await this.mask.load(pictureUrl(this.example.mask));
    this.restore(this.marking);
  }

  async findFaces() {
    try {
      this.faces = await facesOf(this.example);
    } catch (error) {
      this.noFaces = `Faces can't be found: ${error.message}`;
    }
    this.surface.append(...this.faces.map((box, at) => {
      const onclick = ({ detail }) => detail || this.pickFace(box); // by key; a pointer's click ends a gesture
      return h("button.box.face", { style: boxStyle(box, this.example.size), "aria-label": `Face ${at + 1}`, onclick });
    }));
  }

  pickFace(box) {
    this.change({ ...WHOLE, box, kind: null });
  }

  use(tool) {
    this.tool = this.surface.dataset.tool = tool;
    this.tools.show(tool);
    this.brush.hidden = tool === "box";
    this.show();
  }

  /** The box round what is marked. */
  region() {
    return this.marking.box ?? this.painted ?? [0, 0, ...this.example.size];
  }

  kind() {
    return this.marking.kind ?? likelyKind(this.region(), this.faces);
  }

  change(changes) {
    this.history.push(this.marking);
    this.restore({ ...this.marking, ...changes });
  }

  undo() {
    if (this.history.length) this.restore(this.history.pop());
    if (this.undoButton.disabled) this.dialog.focus();
  }

  restore(marking) {
    this.marking = marking;
    this.mask.repaint(Boolean(marking.mask), marking.strokes);
    this.painted = marking.mask || marking.strokes.length ? this.mask.bounds() : null;
    this.show();
  }

  show() {
    this.showBox(this.marking.box);
    this.kinds.show(this.kind());
    this.undoButton.disabled = !this.history.length;
    this.say(this.advice(), false);
  }

  showBox(box) {
    this.outline.hidden = !box;
    if (box) Object.assign(this.outline.style, boxStyle(box, this.example.size));
  }

  advice() {
    const kind = this.kind();
    if (kind === "person" && this.noFaces) return this.noFaces;
    if (this.tool !== "box") return this.tool === "paint" ? "Paint over the target." : "Rub out what isn't the target.";
    if (this.marking.box) return "Drag a corner, or draw another box. Arrow keys move it, and with Shift resize it.";
    if (kind === "place") return "The whole picture is used. Draw a box to use only part of it.";
    if (kind === "person") return this.faces.length ? "Click the person's face, or draw a box round something else." : "Draw a box round the person's face.";
    return `Draw a tight box round the target${this.faces.length ? ", or click a face" : ""}. An arrow key makes one too.`;
  }

  say(text, isError) {
    this.hint.textContent = sentence(text);
    this.hint.classList.toggle("error", isError);
  }

  press(event) {
    const tool = Object.keys(TOOLS).find((name) => name[0] === event.key);
    if (isUndo(event)) this.undo();
    else if (isTyping(event)) return;
    else if (tool) this.use(tool);
    else if (event.key in ARROWS && event.target !== this.brush) this.nudge(...ARROWS[event.key], event.shiftKey);
    else if (event.key === "Enter" && !event.target.matches("button")) this.buttons[0].click();
    else return;
    event.preventDefault();
  }

  /** Moves the box, or its lower right corner. If there is no box, it makes one in the middle of the picture. */
  nudge(axis, direction, resizes) {
    const { size } = this.example;
    this.use("box");
    if (!this.marking.box) return this.change({ ...WHOLE, box: [1, 1, 3, 3].map((quarters, side) => Math.round((quarters * size[side % 2]) / 4)) });
    const box = [...this.marking.box];
    const step = Math.ceil(STEP * size[axis]);
    const least = resizes ? Math.min(box[axis] + step - box[axis + 2], 0) : -box[axis];
    const by = Math.min(Math.max(direction * step, least), size[axis] - box[axis + 2]);
    box[axis + 2] += by;
    if (!resizes) box[axis] += by;
    this.change({ ...WHOLE, box });
  }

  /** A pointer's place in pixels of the picture. */
  point(event) {
    const { left, top } = this.surface.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top].map((along, axis) =>
      Math.round(Math.min(Math.max(along * this.scale, 0), this.example.size[axis])));
  }

  drag(event) {
    if (event.button) return;
    event.preventDefault();
    this.scale = this.example.size[0] / this.surface.getBoundingClientRect().width;
    const gesture = this.tool === "box" ? this.boxGesture(this.point(event)) : this.brushGesture(this.point(event));
    const listening = new AbortController();
    const listen = (name, listener) => this.surface.addEventListener(name, listener, { signal: listening.signal });
    this.surface.setPointerCapture(event.pointerId);
    listen("pointermove", (moved) => gesture.move(this.point(moved)));
    for (const name of ["pointerup", "pointercancel"]) listen(name, () => (listening.abort(), gesture.end()));
  }

  boxGesture([x, y]) {
    const before = this.marking.box;
    const near = (a, b) => Math.abs(a - b) < GRIP * this.scale;
    const across = before && [0, 2].find((side) => near(before[side], x));
    const down = before && [1, 3].find((side) => near(before[side], y));
    const [fromX, fromY] = across != null && down != null ? [before[2 - across], before[4 - down]] : [x, y];
    let box = null;
    return {
      move: ([toX, toY]) => {
        box = [Math.min(fromX, toX), Math.min(fromY, toY), Math.max(fromX, toX), Math.max(fromY, toY)];
        this.showBox(box);
      },
      end: () => {
        if (box && Math.min(box[2] - box[0], box[3] - box[1]) > Math.max(CLICK * this.scale, 1)) return this.change({ ...WHOLE, box });
        const face = this.faces.find((one) => contains(one, [x, y]));
        return face ? this.pickFace(face) : this.show();
      },
    };
  }

  brushGesture(from) {
    const erases = this.tool === "erase";
    const strokes = [...this.marking.strokes];
    const move = (to) => {
      strokes.push({ from, to, width: this.brush.value * this.scale, erases });
      this.mask.stroke(strokes.at(-1));
      from = to;
    };
    const box = erases ? this.marking.box : null;
    this.showBox(box);
    move(from);
    return { move, end: () => this.change({ box, strokes }) };
  }

  async finish(action, resolve) {
    this.buttons.forEach((button) => (button.disabled = true));
    try {
      await this.loading;
      const [kind, faces] = [this.kind(), facesIn(this.region(), this.faces).length];
      if (kind === "person" && faces > 1 && !this.painted) throw new Error(`there are ${faces} faces; click the one that you mean`);
      const { box, strokes } = this.marking;
      const mask = !this.painted ? null : strokes.length ? (await uploadMask(this.mask.png())).id : this.marking.mask;
      resolve({ action, example: { ...this.example, kind, box, mask } });
      this.dialog.close();
    } catch (error) {
      this.say(error.message, true);
      this.buttons.forEach((button) => (button.disabled = false));
      this.dialog.focus();
    }
  }
}
