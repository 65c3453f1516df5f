// The pictures and masks of examples. The server forgets unsaved ones when it restarts, so the page can give them again.

import { call, get, unlessMissing } from "./api.js";

const SOURCES = "insearch sources";
/** How many characters of masks and moments a tab keeps. Browsers give it about five million, and its search needs room too. */
const MOST_STORED = 2e6;

/** The files that were uploaded since the page was loaded, by picture id. */
const files = new Map();

/** Resolves to {id, size}, as `takeFrame` and `uploadMask` do. */
export async function uploadFile(file) {
  const picture = await call("POST", "pictures", file);
  files.set(picture.id, file);
  return picture;
}

export const takeFrame = (moment) => make({ moment });
export const uploadMask = (base64) => make({ base64 });

/** A moment or a mask is small enough for the tab's storage, where it outlasts a reload. */
async function make(source) {
  const picture = await (source.moment ? call("POST", "pictures/take", source.moment)
    : call("POST", "pictures", new Blob([Uint8Array.from(atob(source.base64), (letter) => letter.charCodeAt(0))])));
  const others = JSON.parse(sessionStorage.getItem(SOURCES) ?? "[]").filter(([id]) => id !== picture.id);
  const sources = [[picture.id, source], ...others];
  while (JSON.stringify(sources).length > MOST_STORED) sources.pop();
  sessionStorage.setItem(SOURCES, JSON.stringify(sources));
  return picture;
}

async function isOnServer(id) {
  if (await get(`pictures/${id}/size`).catch(unlessMissing)) return true;
  const source = new Map(JSON.parse(sessionStorage.getItem(SOURCES))).get(id);
  const again = files.has(id) ? uploadFile(files.get(id)) : source && make(source);
  return (await again?.catch(unlessMissing))?.id === id;
}

/** Gives the server what it has forgotten of some examples. Resolves to the examples that it still lacks. */
export async function resend(examples) {
  const lost = [];
  for (const example of examples) {
    if (!(await isOnServer(example.picture)) || (example.mask && !(await isOnServer(example.mask)))) lost.push(example);
  }
  return lost;
}

/** Makes a request that names some examples, and repeats it if the server had forgotten them. */
export async function withPictures(examples, request) {
  try {
    return await request();
  } catch (error) {
    if (error.status !== 404 || (await resend(examples)).length) throw error;
    return request();
  }
}
