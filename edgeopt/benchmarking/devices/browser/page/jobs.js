// What the host can ask for. Each job's result is posted back as its answer.

import { now } from "./clock.js";
import { download, runtimeFiles } from "./downloads.js";
import { Process } from "./process.js";
import { showModels, showProgress, showStatus, showTimes } from "./view.js";
import { dropped, whileVisible } from "./visibility.js";

let setup; // what a worker needs to start
let process;
let passes = 0;

async function freshProcess() {
  const previous = process;
  process = new Process();
  await process.run("start", setup);
  previous?.end(); // only now, so that the browser may reuse the code it has compiled
}

export function endProcess() {
  process?.end();
}

async function withFiles(model) {
  for (const input of model.inputs) input.blob = await download(input.file, "inputs");
  return { ...model, blob: await download(model.file, model.label) };
}

async function allWithFiles(models) {
  const ready = [];
  for (const model of models) ready.push(await withFiles(model));
  return ready;
}

function shuffledPlaces(count) {
  const keys = Array.from({ length: count }, Math.random);
  return [...keys.keys()].sort((a, b) => keys[a] - keys[b]);
}

// Runs a task on each model, in random order. The results are in the models' order.
async function round(title, task, models, pace) {
  const results = [];
  for (const [done, index] of shuffledPlaces(models.length).entries()) {
    showStatus(`${title}: ${models[index].label}`);
    showProgress(done / models.length);
    results[index] = await process.run(task, { model: models[index], pace });
  }
  return results;
}

export const jobs = {
  async start({ runtimes, threads, rules, labels }) {
    showModels(labels);
    setup = { runtimes: {}, threads, rules };
    for (const [format, runtime] of Object.entries(runtimes)) {
      setup.runtimes[format] = await runtimeFiles(runtime, format, threads);
    }
    await freshProcess();
    return {};
  },

  async check({ model, pace, fraction }) {
    model = await withFiles(model);
    showStatus(`Checking the outputs of ${model.label}`);
    showProgress(fraction);
    return whileVisible(() => process.run("check", { model, pace }));
  },

  async time({ models, idleModels, seconds, pace }) {
    [models, idleModels] = [await allWithFiles(models), await allWithFiles(idleModels)];
    const title = `Pass ${++passes}`;
    await freshProcess();
    await round(`${title}, warming up`, "warmUp", [...idleModels, ...models]);
    const rounds = [];
    const deadline = now() + seconds;
    do {
      rounds.push(await whileVisible(() => round(title, "time", models, pace)));
      rounds.at(-1).forEach(({ means }, index) => showTimes(index, means));
    } while (now() < deadline);
    const idle = await whileVisible(() => round(title, "time", idleModels, 0));
    return { rounds, idle, dropped };
  },

  async sustain({ model, seconds, pace }) {
    model = await withFiles(model);
    showStatus(`Running ${model.label} for ${seconds} s`);
    await freshProcess();
    const points = await whileVisible(async () => {
      const start = now();
      const ticker = setInterval(() => showProgress((now() - start) / seconds), 1000);
      await process.run("warmUp", { model });
      return process.run("sustain", { model, seconds, pace }).finally(() => clearInterval(ticker));
    });
    return { points, dropped };
  },
};
