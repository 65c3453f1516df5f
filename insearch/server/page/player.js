// Plays an indexed video: the file itself if browsers can, and otherwise short clips that the server converts on demand.

import { get, send, url } from "./api.js";
import { h } from "./dom.js";

const CLIP = 4; // seconds
const AHEAD = 2; // clips
const TYPE = 'video/mp4; codecs="avc1.42C028, mp4a.40.2"';
const LAG = 0.25; // seconds by which the frame on screen may differ from the playhead
const INTO_FRAME = 0.002; // seconds, so that rounding doesn't lead to the frame before
const LOOP_EARLY = 0.03; // seconds before its end at which a span begins again: two refreshes of a 60 Hz screen
const RETRIES = [500, 1000, 2000, 4000]; // milliseconds to wait before each further try of a request

export class Player {
  /** It stops for good when `signal` aborts. `onfail` is given an error if the video can't be played.
   * It loops `span`, {start, end}, until the user seeks out of it, or `through` is set to a later time to play on to.
   * `onplace` is told each change of `inside`. */
  constructor(file, track, time, signal, onfail, { span, onplace } = {}) {
    Object.assign(this, { file, track, signal, span, onplace, wanted: time, shown: null, through: 0, inside: Boolean(span) });
    this.fail = (error) => signal.aborted || onfail(error);
    this.video = h("video", { controls: true, playsinline: true, controlslist: "nodownload", disablepictureinpicture: true });
    this.video.style.opacity = 0; // until it has reached its moment, a browser shows the file's first frame
    for (const name of ["seeked", "playing"]) this.video.addEventListener(name, () => (this.video.style.opacity = 1));
    signal.addEventListener("abort", () => (this.video.removeAttribute("src"), this.video.load()));
    const watch = (_now, frame) => ((this.shown = frame?.mediaTime ?? null), this.video.requestVideoFrameCallback?.(watch));
    watch();
    this.video.addEventListener("seeking", () => (this.shown = null)); // the new frame is reported only after the seek has ended
    if (span) this.loop();
    this.retrying(() => get("playback", { name: file.name }, signal))
      .then(({ direct }) => (direct ? this.playFile() : this.playClips())).catch(this.fail);
  }

  loop() {
    const { video, span: { start, end } } = this;
    const locate = () => {
      const inside = start <= video.currentTime && (video.currentTime < end || end >= this.file.duration);
      if (inside !== this.inside) this.onplace?.((this.inside = inside));
    };
    const follow = () => {
      if (!video.readyState || video.seeking) return;
      if (!this.inside || (this.through > end && video.currentTime < this.through)) locate();
      else if (!video.paused && video.currentTime >= end - LOOP_EARLY) this.seek(start);
    };
    // "timeupdate" comes only four times a second, which would show the next shot, but it also comes in a hidden tab.
    const everyFrame = () => this.signal.aborted || (follow(), requestAnimationFrame(everyFrame));
    everyFrame();
    video.addEventListener("timeupdate", follow);
    video.addEventListener("seeking", locate);
    video.addEventListener("ended", () => this.inside && (this.seek(start), this.play()));
  }

  /** Tries again while the server is away or busy, but not if it refuses the request itself. */
  async retrying(request) {
    for (const pause of RETRIES) {
      try {
        return await request();
      } catch (error) {
        if (this.signal.aborted || error.status < 500) throw error;
        await new Promise((resolve) => setTimeout(resolve, pause));
      }
    }
    return request();
  }

  /** The time of the frame on screen. After a seek, the browser's report of it comes late. */
  get time() {
    const { readyState, seeking, currentTime } = this.video;
    if (!readyState) return this.wanted;
    return seeking || this.shown === null || Math.abs(this.shown - currentTime) > LAG ? currentTime : this.shown + INTO_FRAME;
  }

  seek(time) {
    this.video.currentTime = this.wanted = Math.min(Math.max(time + INTO_FRAME, 0), this.file.duration);
  }

  toggle() {
    this.video.paused ? this.play() : this.video.pause();
  }

  play() {
    this.video.play().catch(() => {}); // a browser may want a click first, and has its own button for that
  }

  begin(src, onerror) {
    Object.assign(this.video, { src, onerror });
    this.seek(this.wanted);
    this.play();
  }

  playFile() {
    this.begin(url("video", { name: this.file.name }), () => {
      this.wanted = this.video.currentTime || this.wanted;
      this.playClips().catch(this.fail);
    });
  }

  async playClips() {
    const Source = window.MediaSource ?? window.ManagedMediaSource;
    if (!Source?.isTypeSupported(TYPE)) throw new Error("this browser can't play H.264 video");
    const source = new Source();
    this.video.disableRemotePlayback = true;
    this.begin(URL.createObjectURL(source), () => this.fail(new Error("the browser can't play this video")));
    await this.next(source, "sourceopen");
    URL.revokeObjectURL(this.video.src);
    source.duration = this.file.duration;
    await this.feed(source, source.addSourceBuffer(TYPE));
  }

  /** Keeps the clips at and after the playhead in the buffer. */
  async feed(source, buffer) {
    const { duration, name } = this.file;
    const last = Math.max(Math.ceil((duration - 0.01) / CLIP) - 1, 0);
    const asked = new Set();
    const has = (time) => Array.from({ length: buffer.buffered.length }).some((_, at) => buffer.buffered.start(at) <= time && time < buffer.buffered.end(at));
    this.video.addEventListener("seeking", () => asked.clear()); // the browser may have dropped some since
    while (!this.signal.aborted) {
      const here = Math.min(Math.floor((this.video.readyState ? this.video.currentTime : this.wanted) / CLIP), last);
      const wanted = Array.from({ length: AHEAD + 1 }, (_, at) => here + at);
      const number = wanted.find((one) => one <= last && !asked.has(one) && !has(one * CLIP + 0.1));
      if (number === undefined) {
        if (wanted.includes(last) && source.readyState === "open") source.endOfStream();
        await this.next(this.video, "timeupdate", "seeking");
        continue;
      }
      const start = number * CLIP;
      const address = url("clip", { name, start, end: Math.min(start + CLIP, duration), video_track: this.track });
      const data = await this.retrying(async () => (await send("GET", address, undefined, { signal: this.signal })).arrayBuffer());
      buffer.timestampOffset = start;
      buffer.appendBuffer(data);
      await this.next(buffer, "updateend");
      asked.add(number);
    }
  }

  next(target, ...names) {
    return new Promise((resolve) => {
      const once = new AbortController();
      for (const name of names) target.addEventListener(name, () => (once.abort(), resolve()), { signal: once.signal });
    });
  }
}
