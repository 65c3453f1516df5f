// The offer to add one of the costly channels, where a search would use it and some files lack it.

import { ask, count, h } from "./dom.js";
import { startJob } from "./jobs.js";
import { state } from "./state.js";

const CHANNELS = {
  description: { label: "Add search by description", model: "1.5 GB" },
  ocr: { label: "Also find words that are shown", model: "31 MB" },
};

/** Whether the index has a channel or can be given it. The papers' presets can't. */
export const mayHave = (name) => name in state.info.channels || ["default", "full"].includes(state.info.preset);

/** A button that adds the channel, or nothing if no file lacks it. */
export function channelOffer(name) {
  const { label, model } = CHANNELS[name];
  const lacking = () => (name in state.info.channels ? state.info.channels[name].files_without : state.info.files);
  async function onclick() {
    const cost = `The server reads ${count(lacking(), "file")} again, which can take as long as indexing did. You can search meanwhile.`;
    const text = [h("p", {}, cost), h("p.quiet", {}, `If it doesn't have the model yet, it downloads ${model} first.`)];
    if (await ask(label, text, { add: "Start" })) await startJob("channels", [name]);
  }
  return mayHave(name) && lacking() > 0 && h("button", { type: "button", onclick }, `${label}…`);
}
