// Calls to the server. Addresses are relative, so the app works wherever it is mounted.

export const url = (path, query) => `api/${path}${query ? `?${new URLSearchParams(query)}` : ""}`;

/** The response, or an error with the server's own words and its `status`. */
export async function send(method, address, body, options = {}) {
  const isJson = body !== undefined && !(body instanceof Blob);
  const headers = isJson ? { "Content-Type": "application/json" } : {};
  const response = await fetch(address, { method, headers, body: isJson ? JSON.stringify(body) : body, ...options }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("the server doesn't answer; is insearch serve still running?");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail ?? `the server failed with status ${response.status}`), { status: response.status });
}

const json = async (sending) => ((await sending).status === 204 ? null : (await sending).json());

export const get = (path, query, signal) => json(send("GET", url(path, query), undefined, { signal }));
export const call = (method, path, body, signal) => json(send(method, url(path), body, { signal }));

export const thumbnail = (keyframe) => (keyframe == null || keyframe < 0 ? null : url(`thumbnails/${keyframe}`));
export const pictureUrl = (id, side = 1600) => url(`pictures/${id}`, { side });
export const frameUrl = (shot, time) =>
  url("frame", shot.start === null ? { name: shot.file_name, page: shot.number } : { name: shot.file_name, time, video_track: shot.video_track });
