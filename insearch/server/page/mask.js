// A painted mask. It is kept at screen size, and only becomes as large as its picture when it is sent.

import { h } from "./dom.js";

/** The longer side at which it is painted, in pixels. The editor shows its picture at the same size. */
const SIDE = 1600;
const PAINT = [77, 163, 255];

export class Mask {
  /** The pixels of the mask that the example came with. */
  loaded = null;

  constructor(size) {
    this.size = size;
    this.scale = Math.min(SIDE / Math.max(...size), 1);
    this.canvas = h("canvas.paint", { width: Math.ceil(size[0] * this.scale), height: Math.ceil(size[1] * this.scale) });
    this.context = this.canvas.getContext("2d", { willReadFrequently: true });
    this.all = [0, 0, this.canvas.width, this.canvas.height];
  }

  /** Draws a straight stroke. Its ends and its width are in pixels of the picture. */
  stroke({ from, to, width, erases }) {
    const { context, scale } = this;
    Object.assign(context, { lineWidth: width * scale, lineCap: "round", strokeStyle: `rgb(${PAINT})` });
    context.globalCompositeOperation = erases ? "destination-out" : "source-over";
    context.beginPath();
    context.moveTo(from[0] * scale, from[1] * scale);
    context.lineTo(to[0] * scale + 0.01, to[1] * scale);
    context.stroke();
  }

  /** Paints it afresh from strokes, over the loaded mask or over nothing. */
  repaint(overLoaded, strokes) {
    this.context.clearRect(...this.all);
    if (overLoaded && this.loaded) this.context.putImageData(this.loaded, 0, 0);
    for (const stroke of strokes) this.stroke(stroke);
  }

  /** The box round what is painted, in pixels of the picture, or null if nothing is. */
  bounds() {
    const { data, width } = this.context.getImageData(...this.all);
    let [x1, y1, x2, y2] = [Infinity, Infinity, 0, 0];
    for (let at = 0; at < data.length / 4; at += 1) {
      if (data[4 * at + 3] < 128) continue;
      x1 = Math.min(x1, at % width);
      x2 = Math.max(x2, (at % width) + 1);
      y2 = Math.floor(at / width) + 1;
      y1 = Math.min(y1, y2 - 1);
    }
    return x2 ? [x1, y1, x2, y2].map((side) => side / this.scale) : null;
  }

  /** Reads a picture that is white on the target. */
  async load(src) {
    const image = h("img", { src });
    await image.decode();
    const context = h("canvas", { width: this.canvas.width, height: this.canvas.height }).getContext("2d");
    context.drawImage(image, ...this.all);
    const pixels = context.getImageData(...this.all);
    for (let at = 0; at < pixels.data.length; at += 4) pixels.data.set([...PAINT, pixels.data[at] > 127 ? 255 : 0], at);
    this.loaded = pixels;
  }

  /** As a PNG in base 64, white on the target. */
  png() {
    const [width, height] = this.size;
    const full = h("canvas", { width, height });
    const context = full.getContext("2d");
    context.drawImage(this.canvas, 0, 0, width, height);
    for (const [globalCompositeOperation, fillStyle] of [["source-in", "white"], ["destination-over", "black"]]) {
      Object.assign(context, { globalCompositeOperation, fillStyle }).fillRect(0, 0, width, height);
    }
    const [, base64] = full.toDataURL().split(",");
    if (!base64) throw new Error("this browser can't make a mask for so large a picture; draw a box instead");
    return base64;
  }
}
