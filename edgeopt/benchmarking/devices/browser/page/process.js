// A worker with the runtimes started in it, seen from the page.

import { ping } from "./host.js";

export class Process {
  worker = new Worker("worker.js");

  run(task, details) {
    const culprit = details.model
      ? `cannot run ${details.model.label}`
      : "cannot start the runtimes";
    return new Promise((resolve, reject) => {
      const fail = (reason) => reject(new Error(`${culprit}: ${reason}`));
      this.worker.onerror = (event) => fail(event.message ?? "the worker did not load");
      this.worker.onmessage = ({ data }) => {
        ping();
        if ("error" in data) fail(data.error);
        else if ("result" in data) resolve(data.result);
      };
      this.worker.postMessage({ task, ...details });
    });
  }

  end() {
    this.worker.terminate();
  }
}
