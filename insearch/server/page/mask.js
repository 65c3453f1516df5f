// A painted mask. It is kept at screen size, and only becomes as large as its picture when it is sent.

import { h } from "./dom.js";

const SIDE = 1600;
const PAINT = [77, 163, 255];

export class Mask {
  constructor(size) {
    this.size = size;
    this.scale = Math.min(SIDE / Math.max(...size), 1);
    this.canvas = h("canvas.paint", { width: Math.ceil(size[0] * this.scale), height: Math.ceil(size[1] * this.scale) });
    this.context = this.canvas.getContext("2d", { willReadFrequently: true });
    this.all = [0, 0, this.canvas.width, this.canvas.height];
  }

  /** Places and the width are in pixels of the picture. */
  stroke(from, to, width, erases) {
    const { context, scale } = this;
    Object.assign(context, { lineWidth: width * scale, lineCap: "round", strokeStyle: `rgb(${PAINT})` });
    context.globalCompositeOperation = erases ? "destination-out" : "source-over";
    context.beginPath();
    context.moveTo(from[0] * scale, from[1] * scale);
    context.lineTo(to[0] * scale + 0.01, to[1] * scale);
    context.stroke();
  }

  clear() {
    this.context.clearRect(...this.all);
  }

  isEmpty() {
    return !this.context.getImageData(...this.all).data.some((value, at) => at % 4 === 3 && value > 127);
  }

  /** From a picture that is white on the target. */
  async load(src) {
    const image = h("img", { src });
    await image.decode();
    this.context.drawImage(image, ...this.all);
    const pixels = this.context.getImageData(...this.all);
    for (let at = 0; at < pixels.data.length; at += 4) pixels.data.set([...PAINT, pixels.data[at] > 127 ? 255 : 0], at);
    this.context.putImageData(pixels, 0, 0);
  }

  async png() {
    const [width, height] = this.size;
    const full = h("canvas", { width, height });
    const context = full.getContext("2d");
    context.drawImage(this.canvas, 0, 0, width, height);
    for (const [globalCompositeOperation, fillStyle] of [["source-in", "white"], ["destination-over", "black"]]) {
      Object.assign(context, { globalCompositeOperation, fillStyle }).fillRect(0, 0, width, height);
    }
    const blob = await new Promise((resolve) => full.toBlob(resolve));
    if (!blob) throw new Error("this browser can't make a mask for so large a picture; draw a box instead");
    return blob;
  }
}
