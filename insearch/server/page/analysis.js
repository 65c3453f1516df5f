// Jobs that only read the archive: following a target, and finding copies.

import { get } from "./api.js";

const POLL = 400; // milliseconds between looks at a job

/** Resolves to a job's result. `onprogress` is given the job at each look. Aborting `signal` cancels the job. */
export async function resultOf(job, signal, onprogress) {
  const cancel = () => fetch(`api/jobs/${job.id}`, { method: "DELETE", keepalive: true }).catch(() => {});
  addEventListener("pagehide", cancel); // nobody else would collect the result
  try {
    while (job.state === "queued" || job.state === "running") {
      signal.throwIfAborted();
      onprogress(job);
      await new Promise((resolve) => setTimeout(resolve, POLL));
      job = await get(`jobs/${job.id}`, undefined, signal);
    }
    signal.throwIfAborted();
  } catch (error) {
    cancel();
    throw error;
  } finally {
    removeEventListener("pagehide", cancel);
  }
  if (job.state !== "done") throw new Error(job.error ?? "it was stopped on the server");
  return job.result;
}
