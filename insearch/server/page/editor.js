// The dialog in which the target is marked in a picture: by a box, a painted mask or a face.

import { call, get, pictureUrl } from "./api.js";
import { boxStyle, choice, dialog, fitted, h, iconButton, isTyping, sentence } from "./dom.js";
import { Mask } from "./mask.js";
import { KINDS, state } from "./state.js";

const TOOLS = { box: "Box", paint: "Paint", erase: "Erase" };
const GRIP = 14; // screen pixels round a corner that resize the box
const CLICK = 4; // screen pixels that a click may move

/** Resolves to {action, example}, where `action` is a key of `buttons`, or to null. */
export function edit(example, buttons) {
  return new Promise((resolve) => new Editor(example, buttons, resolve));
}

class Editor {
  tool = "box";
  faces = [];

  constructor(example, buttons, resolve) {
    this.example = { ...example };
    this.mask = new Mask(example.size);
    this.outline = h(".box.target.grips");
    this.surface = fitted(example.size, h("img", { src: pictureUrl(example.picture), alt: "The example", draggable: "false" }), this.mask.canvas, this.outline);
    this.surface.addEventListener("pointerdown", (event) => this.drag(event));
    this.tools = choice("Tool", TOOLS, this.tool, (tool) => this.use(tool));
    this.kinds = choice("It shows", KINDS, example.kind, (kind) => this.set({ kind }));
    this.brush = h("input", { type: "range", min: 8, max: 120, value: 40, "aria-label": "Brush size" });
    this.hint = h("p.hint", { role: "status" });
    this.buttons = Object.entries(buttons).map(([action, text], at) =>
      h(at ? "button" : "button.primary", { autofocus: !at, onclick: () => this.finish(action, resolve) }, text));
    this.dialog = dialog("editor", "Mark what to find",
      h("header", {}, h("h2", {}, "Mark what to find"), this.tools, this.brush,
        h("button.plain", { onclick: () => (this.mask.clear(), this.set({ box: null, mask: null })) }, "Whole picture"),
        iconButton("wrong", "Cancel", () => this.dialog.close())),
      h(".stage", {}, this.surface),
      h("footer", {}, h("span.quiet", {}, "It is"), this.kinds, this.hint, this.buttons.toReversed()));
    this.dialog.addEventListener("close", () => resolve(null));
    this.dialog.addEventListener("keydown", (event) => this.press(event));
    if (example.mask) this.mask.load(pictureUrl(example.mask)).then(() => this.use("paint"));
    if (state.info.channels.faces) this.findFaces();
    this.use(this.tool);
  }

  async findFaces() {
    try {
      this.faces = await get(`pictures/${this.example.picture}/faces`);
    } catch (error) {
      this.noFaces = `Faces can't be found: ${error.message}`;
    }
    this.surface.append(...this.faces.map((box, at) =>
      h("button.box.face", { style: boxStyle(box, this.example.size), "aria-label": `Face ${at + 1}`, onclick: () => this.pickFace(box) })));
    this.set({});
  }

  pickFace(box) {
    this.mask.clear();
    this.set({ box, mask: null, kind: "person" });
  }

  use(tool) {
    this.tool = this.surface.dataset.tool = tool;
    this.tools.show(tool);
    this.brush.hidden = tool === "box";
    this.set({});
  }

  set(changes) {
    const { box, size, kind } = Object.assign(this.example, changes);
    this.outline.hidden = !box;
    if (box) Object.assign(this.outline.style, boxStyle(box, size));
    this.kinds.show(kind);
    this.say(this.advice(), false);
  }

  advice() {
    const { box, kind } = this.example;
    if (kind === "person" && this.noFaces) return this.noFaces;
    if (this.tool !== "box") return this.tool === "paint" ? "Paint over the target." : "Rub out what isn't the target.";
    if (box) return "Drag a corner to adjust the box, or draw another.";
    if (kind === "place") return "The whole picture is used. Draw a box to use only part of it.";
    if (kind === "person") return this.faces.length ? "Click the person's face." : "Draw a box round the person's face.";
    return `Draw a tight box round the target${this.faces.length ? ", or click a face" : ""}.`;
  }

  say(text, isError) {
    this.hint.textContent = sentence(text);
    this.hint.classList.toggle("error", isError);
  }

  press(event) {
    const tool = Object.keys(TOOLS).find((name) => name[0] === event.key);
    if (tool && !isTyping(event)) this.use(tool);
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
    listen("lostpointercapture", () => (listening.abort(), gesture.end()));
  }

  boxGesture([x, y]) {
    const before = this.example.box;
    const near = (a, b) => Math.abs(a - b) < GRIP * this.scale;
    const across = before && [0, 2].find((side) => near(before[side], x));
    const down = before && [1, 3].find((side) => near(before[side], y));
    const [fromX, fromY] = across != null && down != null ? [before[2 - across], before[4 - down]] : [x, y];
    let box = null;
    return {
      move: ([toX, toY]) => {
        box = [Math.min(fromX, toX), Math.min(fromY, toY), Math.max(fromX, toX), Math.max(fromY, toY)];
        this.set({ box });
      },
      end: () => {
        if (box && Math.min(box[2] - box[0], box[3] - box[1]) > Math.max(CLICK * this.scale, 1)) {
          this.mask.clear();
          return this.set({ mask: null });
        }
        const face = this.faces.find(([x1, y1, x2, y2]) => x1 <= x && x <= x2 && y1 <= y && y <= y2);
        return face ? this.pickFace(face) : this.set({ box: before });
      },
    };
  }

  brushGesture(from) {
    const move = (to) => (this.mask.stroke(from, to, this.brush.value * this.scale, this.tool === "erase"), (from = to));
    this.set(this.tool === "paint" ? { box: null, mask: null } : { mask: null });
    move(from);
    return { move, end: () => {} };
  }

  async finish(action, resolve) {
    const { example } = this;
    const painted = !example.mask && !this.mask.isEmpty();
    if (example.kind === "person" && this.faces.length > 1 && !(example.box || example.mask || painted)) {
      return this.say(`there are ${this.faces.length} faces; click the one that you mean`, true);
    }
    this.buttons.forEach((button) => (button.disabled = true));
    try {
      if (painted) example.mask = (await call("POST", "pictures", await this.mask.png())).id;
      resolve({ action, example });
      this.dialog.close();
    } catch (error) {
      this.say(error.message, true);
      this.buttons.forEach((button) => (button.disabled = false));
    }
  }
}
