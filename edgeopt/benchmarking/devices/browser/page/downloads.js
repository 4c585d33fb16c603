// Each file is fetched once, however many workers go on to use it.

import { ping } from "./host.js";
import { showStatus } from "./view.js";

const TYPES = { js: "text/javascript", mjs: "text/javascript", wasm: "application/wasm" };
const blobs = new Map();

export async function download(url, name, advice = "see edgeopt's terminal") {
  if (blobs.has(url)) return blobs.get(url);
  const chunks = [];
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    const reader = response.body.getReader();
    let bytes = 0;
    for (let part = await reader.read(); !part.done; part = await reader.read()) {
      chunks.push(part.value);
      bytes += part.value.length;
      showStatus(`Downloading ${name}: ${(bytes / 1e6).toFixed(1)} MB`);
      ping();
    }
  } catch (error) {
    throw new Error(`cannot download ${name} from ${url} (${error.message}); ${advice}.`);
  }
  blobs.set(url, new Blob(chunks, { type: TYPES[url.split(".").pop()] }));
  return blobs.get(url);
}

// The addresses from which a worker loads a runtime.
export function runtimeFiles({ name, files }, format, threads) {
  const blob = (role) => download(files[role], name, "check the network, or pass --runtime-dir");
  const address = async (role) => URL.createObjectURL(await blob(role));
  return { onnx: ortFiles, tflite: liteRtFiles }[format]();

  async function ortFiles() {
    return { api: await address("api"), js: await address("js"), wasm: await address("wasm") };
  }

  async function liteRtFiles() {
    // It imports its helper by package name, and workers have no import maps.
    const source = await (await blob("api")).text();
    const linked = source.replace(
      '"@litertjs/wasm-utils"',
      JSON.stringify(await address("helper")),
    );
    const api = URL.createObjectURL(new Blob([linked], { type: TYPES.js }));
    const relaxedSimd = await (await import(api)).supportsFeature("relaxedSimd");
    if (threads > 1 && !relaxedSimd) {
      throw new Error(`${name} has no threads in this browser; use --threads 1.`);
    }
    const build = threads > 1 ? "threaded" : relaxedSimd ? "plain" : "compat";
    return { api, js: await address(`${build}.js`), wasm: await address(`${build}.wasm`) };
  }
}
