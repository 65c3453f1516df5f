// The dialog that shows a hit or a file: its picture or video, its place in the file, and why it matched.

import { frameUrl, get } from "./api.js";
import { appearancesOf, boxAt, screenTime } from "./appearances.js";
import { baseName, boxStyle, clock, count, dialog, exactClock, failure, fill, fitted, h, icon, iconButton, isTyping, key, percent, sentence, toast } from "./dom.js";
import { clipLink } from "./export.js";
import { takeFrame } from "./pictures.js";
import { Player } from "./player.js";
import { addPicture } from "./query.js";
import { change, mark, state, toggleMark } from "./state.js";
import { CONFIRMATIONS, hitBox, partOf, showMark, small, timeline } from "./tiles.js";
import { explain } from "./why.js";

const BOX_SECONDS = 0.6; // a box belongs to one frame, so it shows only near it
const SHOTS_AT_ONCE = 200;

/** `onclose` is given the place of the hit that was looked at last. With an `appearance`, that is played first. */
export function viewHits(hits, at, onclose, appearance) {
  const viewer = new Viewer(hits);
  viewer.dialog.addEventListener("close", () => onclose(viewer.at));
  viewer.showHit(at, appearance);
}

/** With a `stretch`, {start, end, video_track}, that is looped. */
export const viewFile = (file, stretch) => new Viewer([]).showFile(file, stretch);

/** While the viewer is open it has an entry in the browser's history, so that Back closes it. */
let goingBack = Promise.resolve();

async function closeOnBack(element) {
  await goingBack; // the last viewer's entry must be gone first
  if (!element.open) return;
  history.pushState({ isViewer: true }, "");
  const close = () => element.close();
  addEventListener("popstate", close, { once: true });
  element.addEventListener("close", () => {
    removeEventListener("popstate", close);
    if (!history.state?.isViewer) return;
    goingBack = new Promise((resolve) => addEventListener("popstate", resolve, { once: true }));
    history.back();
  });
}

class Viewer {
  constructor(hits) {
    this.hits = hits;
    this.results = state.results;
    this.parts = { head: h("header"), stage: h(".stage"), note: h("p.warning"), line: h("div"), actions: h(".row"), strip: h("div"), side: h("aside") };
    const { head, stage, note, line, actions, strip, side } = this.parts;
    const body = h(".body", { tabindex: -1, autofocus: true }, h(".watch", {}, stage, note, line, actions, strip), side);
    this.dialog = dialog("viewer", "Viewer", head, (this.body = body));
    this.dialog.addEventListener("close", () => this.showing.abort());
    this.dialog.addEventListener("keydown", (event) => this.press(event), true);
    closeOnBack(this.dialog);
  }

  /** Empties the dialog for another subject, and returns the signal that ends this one. */
  reset(path, subtitle, ...controls) {
    this.showing?.abort();
    this.showing = new AbortController();
    this.player = this.shot = null;
    this.body.classList.remove("left");
    for (const part of Object.values(this.parts)) fill(part);
    fill(this.parts.head, h(".title", {}, h("h2", { title: path }, baseName(path)), h("span.quiet", {}, subtitle)), controls,
      iconButton("wrong", "Close (Esc)", () => this.dialog.close()));
    this.body.focus();
    return this.showing.signal;
  }

  async showHit(at, appearance) {
    const hit = (this.hit = this.hits[(this.at = at)]);
    const where = [hit.start !== null && `${clock(hit.start)} to ${clock(hit.end)}`, partOf(hit), `hit ${at + 1} of ${this.hits.length}`];
    const signal = this.reset(hit.file, where.filter(Boolean).join(" · "), this.verdicts(hit),
      iconButton("back", "Previous hit (←)", () => this.step(-1), { disabled: !at }),
      iconButton("next", "Next hit (→)", () => this.step(1), { disabled: at === this.hits.length - 1 }));
    fill(this.parts.stage, fitted(hit.size, small(hit.keyframe), hitBox(hit)));
    try {
      const { shot, file, neighbours, said } = await get("shot", { id: hit.shot }, signal);
      this.show(file, { ...shot, keyframe: hit.keyframe }, appearance?.start ?? hit.time, hit);
      if (appearance) this.player.through = appearance.end;
      if (neighbours.length > 1) fill(this.parts.strip, h("h3", {}, "Neighbouring shots"), h(".shots", {}, neighbours.map((one) => this.shotButton(one))));
      fill(this.parts.side,
        this.listAppearances(hit),
        h(".left-hit", { role: "status" }, h("p.warning", {}, "You have left the hit, so this shot can't be marked.")),
        h(".about-hit", {}, explain(hit, shot, this.results, signal), said.length > 0 && [h("h3", {}, "Said in this shot"), h("p.said", {}, said.join(" "))]));
    } catch (error) {
      if (!signal.aborted) fill(this.parts.side, failure("This shot can't be shown", error, () => this.showHit(at)));
    }
  }

  async showFile(file, stretch) {
    const signal = this.reset(file.path, file.duration === null ? file.size.join(" × ") : `${clock(file.duration)} · ${count(file.shots, "shot")}`);
    const list = h(".shots.all");
    const more = h("button.more", { onclick: () => addShots() }, "More shots");
    const addShots = async () => {
      more.hidden = true;
      const shots = await get("shots", { name: file.name, offset: list.children.length, limit: SHOTS_AT_ONCE }, signal);
      list.append(...shots.map((shot) => this.shotButton(shot)));
      more.hidden = list.children.length >= file.shots;
      return shots;
    };
    try {
      const [first] = await addShots();
      this.show(file, { ...first, video_track: stretch?.video_track ?? first.video_track }, stretch?.start ?? 0, null, stretch);
      this.body.classList.toggle("alone", file.shots < 2);
      fill(this.parts.side, h("h3", {}, file.duration === null ? "Pages" : "Shots"), list, more);
    } catch (error) {
      if (!signal.aborted) fill(this.parts.side, failure("This file can't be shown", error));
    }
  }

  show(file, shot, time, hit, span = hit && shot) {
    const { stage, line, actions } = this.parts;
    const box = hit && hitBox(hit);
    Object.assign(this, { file, shot, moment: time });
    const only = () => (change({ within: file.path }, "Narrowed the search"), (location.hash = "search"), this.dialog.close());
    const back = () => (hit && this.player ? (this.player.video.pause(), this.player.seek(hit.time)) : this.showHit(this.at));
    fill(this.parts.note);
    this.setInside(Boolean(hit));
    fill(actions,
      h(hit ? "button" : "button.primary", { onclick: () => this.take() }, icon("frame"), `Search with this ${file.duration === null ? "picture" : "frame"}`, key("F")),
      this.hit && (file.duration !== null || file.shots > 1) && h("button.plain", { onclick: back }, "Back to the match"),
      file.shots > 1 && h("button.plain", { onclick: only }, "Search only in this file"));
    if (file.duration === null) return this.showStill(shot, hit?.size ?? file.size, box);
    this.playing?.abort();
    this.playing = new AbortController();
    const signal = AbortSignal.any([this.showing.signal, this.playing.signal]);
    this.player = new Player(file, shot.video_track, time, signal, (error) => this.showWithoutMedia(error, shot, hit?.size ?? file.size, box),
      { span, onplace: (isInside) => this.setInside(Boolean(hit) && isInside) });
    const { video } = this.player;
    fill(stage, fitted(hit?.size ?? file.size, small(shot.keyframe), video, box));
    // The file's size is that of its main track, and another track may have another shape.
    if (!hit) video.addEventListener("loadedmetadata", () => video.parentNode?.style.setProperty("--aspect", video.videoWidth / video.videoHeight));
    const appearances = this.hit ? appearancesOf(this.results, this.hit.file) : [];
    const pick = (one, appearance) => (appearance ? this.playAppearance(appearance) : this.showHit(this.hits.indexOf(one)));
    fill(line, timeline(file.duration, this.hits.filter((one) => one.file === this.hit.file), pick, appearances));
    const tracked = appearances.filter((one) => one.video_track === shot.video_track && one.confirmed_by !== "shot" && one.track.length);
    if (tracked.some((one) => one.shots.includes(hit?.shot))) box?.remove();
    if (tracked.length) this.followTarget(tracked, signal);
    const [track, playhead] = [line.querySelector(".track"), h(".playhead", { style: { left: percent(time, file.duration) } })];
    track.append(playhead);
    track.addEventListener("click", ({ clientX }) => this.player?.seek(((clientX - track.getBoundingClientRect().left) / track.clientWidth) * file.duration));
    video.addEventListener("timeupdate", () => {
      const now = video.currentTime;
      playhead.style.left = percent(now, file.duration);
      box?.classList.toggle("away", Math.abs(now - hit.time) > BOX_SECONDS || now >= shot.end);
      for (const button of this.dialog.querySelectorAll(".shots button")) button.setAttribute("aria-current", button.shot.video_track === shot.video_track && button.shot.start <= now && now < button.shot.end);
    });
  }

  /** Keeps a box on the target in every frame of its appearances, of which several may overlap. */
  followTarget(appearances, signal) {
    const { player } = this;
    const boxes = appearances.map((one) => h(one.confident ? ".box.following.sure" : ".box.following.unsure", { hidden: true }));
    player.video.after(...boxes);
    const everyFrame = () => {
      if (signal.aborted) return;
      const { time } = player;
      appearances.forEach((one, at) => {
        boxes[at].hidden = time < one.start || time >= one.end;
        if (!boxes[at].hidden) Object.assign(boxes[at].style, boxStyle(boxAt(one, time), one.size));
      });
      requestAnimationFrame(everyFrame);
    };
    everyFrame();
  }

  listAppearances(hit) {
    const appearances = hit.start === null ? [] : appearancesOf(this.results, hit.file);
    const row = (one) => h(".row", {},
      h("button", { onclick: () => this.playAppearance(one) }, `${exactClock(one.start)} to ${exactClock(one.end)}`),
      h("span.quiet.name", {}, `${CONFIRMATIONS[one.confirmed_by]}${one.confident ? "" : ", not confident"}`), clipLink(one));
    return appearances.length > 0 && h("section.stretches", {}, h("h3", {}, `In this file: ${screenTime(appearances)}`), h(".scrolls", {}, appearances.map(row)));
  }

  /** It is played under a hit that it lies in, if there is one, so that this can be marked. */
  playAppearance(appearance) {
    const { shots, start, end, video_track } = appearance;
    const at = this.hits.findIndex((hit) => shots.includes(hit.shot));
    if (at >= 0 && !shots.includes(this.hit.shot)) return this.showHit(at, appearance);
    if (this.player?.track !== video_track) return this.show(this.file, { ...this.shot, video_track }, start, null);
    this.player.through = end;
    this.player.seek(start);
    this.player.play();
  }

  /** Plays a shot of another video track of the file that is shown. */
  showTrack(shot) {
    const hit = this.hit?.shot === shot.shot ? this.hit : undefined;
    this.show(this.file, shot, hit?.time ?? shot.start, hit);
  }

  /** Only the hit can be judged, so its verdict and its marks are put away while another shot is on screen. */
  setInside(isInside) {
    if (!this.hit) return;
    this.body.classList.toggle("left", !isInside);
    for (const button of this.marks.children) button.disabled = !isInside;
  }

  /** The thumbnail stands in until the picture has come. */
  showStill(shot, size, box) {
    const { signal } = this.showing;
    const src = frameUrl(shot);
    const onerror = () => get(src.slice("api/".length)).catch((error) => signal.aborted || this.showWithoutMedia(error, shot, size, box));
    const onload = ({ target }) => target.parentNode?.style.setProperty("--aspect", target.naturalWidth / target.naturalHeight);
    this.shot = shot;
    fill(this.parts.stage, fitted(size, small(shot.keyframe), h("img", { src, alt: "", onerror, onload }), box));
  }

  showWithoutMedia(error, shot, size, box) {
    this.player = null;
    fill(this.parts.stage, fitted(size, small(shot.keyframe), box));
    const retry = () => (this.hit ? this.showHit(this.at) : this.showFile(this.file));
    this.setInside(shot.shot === this.hit?.shot);
    fill(this.parts.note, icon("warning"), h("span", {}, `Only the thumbnail can be shown. ${sentence(error.message)}`), h("button", { onclick: retry }, "Try again"));
  }

  shotButton(shot) {
    const onclick = () => {
      if (this.player && shot.video_track !== this.player.track) return this.showTrack(shot);
      if (this.player) return this.player.seek(shot.start), this.player.play();
      this.setInside(this.hit?.shot === shot.shot);
      const box = this.hit?.shot === shot.shot && hitBox(this.hit);
      return shot.start === null ? this.showStill(shot, this.file.size, box) : fill(this.parts.stage, fitted(this.file.size, small(shot.keyframe), box));
    };
    const label = shot.start === null ? `Page ${shot.number + 1}` : clock(shot.start) + (shot.video_track ? ` · track ${shot.video_track}` : "");
    const button = h("button", { onclick, "aria-current": String(shot.shot === this.hit?.shot) }, small(shot.keyframe), h("span.badge", {}, label));
    return Object.assign(button, { shot });
  }

  verdicts(hit) {
    const button = (verdict, text, name) =>
      h("button", { "data-verdict": verdict, onclick: () => (toggleMark(hit.shot, verdict === "right", this.results.query), showMark(this.marks)) }, icon(verdict), text, key(name));
    this.marks = h(".row", { "data-shot": hit.shot }, button("right", "Right", "Y"), button("wrong", "Wrong", "N"));
    showMark(this.marks);
    return this.marks;
  }

  step(by) {
    if (this.hits[this.at + by]) this.showHit(this.at + by);
  }

  async take() {
    if (!this.shot || this.taking) return;
    this.player?.video.pause();
    const { start, number, video_track } = this.shot;
    const moment = start === null ? { page: number } : { time: this.player?.time ?? this.moment, video_track };
    this.taking = true;
    const picture = await takeFrame({ name: this.file.name, ...moment }).finally(() => (this.taking = false));
    if (await addPicture(picture)) this.dialog.close();
  }

  press(event) {
    const judge = (verdict) => {
      if (this.body.classList.contains("left")) return toast("you have left the hit; go back to the match to mark it");
      mark([[this.hit.shot, verdict]], this.results.query);
      showMark(this.marks);
      if (verdict !== null) this.step(1);
    };
    const nudge = (frames) => {
      const { start, end, first_frame: first, last_frame: last } = this.shot;
      this.player.video.pause();
      this.player.seek(this.player.time + (frames * (end - start)) / (last - first + 1));
    };
    const action = {
      f: () => this.take(),
      ...(this.player && { ",": () => nudge(-1), ".": () => nudge(1) }),
      ...(this.player && !event.target.matches("button, video") && { " ": () => this.player.toggle() }),
      ...(this.hit && { arrowleft: () => this.step(-1), arrowright: () => this.step(1), y: () => judge(true), n: () => judge(false), u: () => judge(null) }),
    }[event.key.toLowerCase()];
    if (!action || isTyping(event)) return;
    event.preventDefault();
    action();
  }
}
