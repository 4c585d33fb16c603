// Takes jobs from the host until it has no more.

import { measureTick } from "./clock.js";
import { join, nextJob, post } from "./host.js";
import { endProcess, jobs } from "./jobs.js";
import { keepAwake, showEnd } from "./view.js";

try {
  await join({
    agent: navigator.userAgent,
    cores: navigator.hardwareConcurrency ?? 0,
    isolated: Boolean(self.crossOriginIsolated),
    tick: measureTick(),
  });
  keepAwake();
  for (let job = await nextJob(); job.task !== "end"; job = await nextJob()) {
    await post("answer", await jobs[job.task](job));
  }
  showEnd("done", "The run has ended. See edgeopt's terminal for the outcome.");
  post("leave").catch(() => {}); // the host waits for this before it stops serving
} catch (error) {
  showEnd("failed", `Stopped: ${error.message}`);
  post("fail", error.message.slice(0, 1000)).catch(() => {});
} finally {
  endProcess();
}
