// Calls to the server. Addresses are relative, so the app works wherever it is mounted.

import { dialog, fill, h, notice } from "./dom.js";

export const url = (path, query) => `api/${path}${query ? `?${new URLSearchParams(query)}` : ""}`;

/** The response, or an error with the server's own words and its `status`. */
async function sendOnce(method, address, body, { headers, signal } = {}) {
  const isJson = body !== undefined && !(body instanceof Blob);
  const request = { method, signal, headers: { ...(isJson && { "Content-Type": "application/json" }), ...headers }, body: isJson ? JSON.stringify(body) : body };
  const response = await fetch(address, request).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("the server doesn't answer; check that it is still running");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail ?? `the server failed with status ${response.status}`), { status: response.status, detail });
}

/** A request that lacks the token waits until the user has given it, so no work is lost when the token changes. */
export async function send(...request) {
  try {
    return await sendOnce(...request);
  } catch (error) {
    if (error.status !== 401) throw error;
    await askForToken();
    return sendOnce(...request);
  }
}

/** While the token is being asked for: the dialog, and the promise that `signIn` resolves. */
let asking = null;

/** Trades the token for a cookie. If that fails, the user is told why and asked again. */
export async function signIn(token) {
  try {
    await sendOnce("POST", url("session"), undefined, { headers: { Authorization: `Bearer ${token}` } });
  } catch (error) {
    return askForToken(error.status === 401 ? "That isn't the token" : "The server can't be reached");
  }
  asking?.resolve();
  asking?.element.remove();
  asking = null;
}

function askForToken(problem) {
  if (asking && !problem) return asking.promise;
  if (!asking) {
    asking = { ...Promise.withResolvers(), element: dialog("question", "Sign in") };
    asking.element.addEventListener("close", ({ target }) => (document.body.append(target), target.showModal())); // nothing works without it
  }
  const input = h("input", { type: "password", required: true, "aria-label": "Token", pattern: "[!-~]+" });
  const onsubmit = (event) => (event.preventDefault(), signIn(input.value));
  fill(asking.element, notice(problem ? "warning" : "frame", problem ?? "This archive needs a token",
    "Whoever started the server has it.", h("form.row", { onsubmit }, input, h("button.primary", {}, "Open"))));
  input.focus();
  return asking.promise;
}

const json = async (sending) => ((await sending).status === 204 ? null : (await sending).json());

export const get = (path, query, signal) => json(send("GET", url(path, query), undefined, { signal }));
export const call = (method, path, body, signal) => json(send(method, url(path), body, { signal }));

/** For `catch`: null if the server says that it lacks the thing. Any other error, even a proxy's 404, is thrown again. */
export function unlessMissing(error) {
  if (error.status !== 404 || !error.detail) throw error;
  return null;
}

export const thumbnail = (keyframe) => (keyframe == null || keyframe < 0 ? null : url(`thumbnails/${keyframe}`));
export const pictureUrl = (id, side = 1600) => url(`pictures/${id}`, { side });
export const frameUrl = (shot, time) =>
  url("frame", shot.start === null ? { name: shot.file_name, page: shot.number } : { name: shot.file_name, time, video_track: shot.video_track });
