// The work done in a worker, which stands in for a fresh process: it has a heap of its own.

import { readFeeds, toBase64 } from "./arrays.js";
import { now } from "./clock.js";
import { Timer } from "./protocol.js";
import { start } from "./runtimes.js";

const ALIVE_SECONDS = 1;
const openers = {};
let rules;
let lastAlive = 0;

function alive() {
  if (now() - lastAlive < ALIVE_SECONDS) return;
  lastAlive = now();
  postMessage({ alive: true });
}

// Loads a model afresh. One is alive at a time: an idle one's threads would spin.
async function withModel(model, use, { profile = false } = {}) {
  const bytes = new Uint8Array(await model.blob.arrayBuffer());
  const feeds = await readFeeds(model);
  const before = now();
  const runner = await openers[model.format](bytes, model, profile);
  const result = await use(new Timer(runner, feeds, rules, alive), now() - before);
  await runner.release();
  return result;
}

export const tasks = {
  async start({ runtimes, threads, ...job }) {
    rules = job.rules;
    for (const [format, files] of Object.entries(runtimes)) {
      openers[format] = await start[format](files, threads);
    }
  },

  async check({ model, pace }) {
    const outputs = [];
    let facts;
    const run = async ({ runner, feeds }) => {
      for (const feed of feeds.slice(0, rules.CHECKED_CALLS)) {
        outputs.push((await runner.call(feed)).map(toBase64));
        facts ??= runner.facts();
      }
    };
    await withModel(model, run, { profile: true });
    await tasks.warmUp({ model });
    const { means } = await tasks.time({ model, pace });
    return { outputs, ...facts, call: Math.min(...means) };
  },

  // Browsers optimise code only once it has run for a while.
  warmUp: ({ model }) =>
    withModel(model, async (timer) => {
      const before = now();
      while (now() - before < rules.COMPILE_SECONDS) await timer.loopMean();
    }),

  time: ({ model, pace }) =>
    withModel(model, async (timer, load) => ({
      load,
      ...(await timer.timeLoad(pace, model.singles)),
    })),

  sustain: ({ model, seconds, pace }) => withModel(model, (timer) => timer.sustain(seconds, pace)),
};
