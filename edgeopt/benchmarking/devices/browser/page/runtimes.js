// Each runtime, started in a worker. Starting gives `open(bytes, model)`, which gives a runner.
// A runner's `call` does what an app's would: arrays in, arrays out.

export const start = { tflite: startLiteRt, onnx: startOrt };

async function startLiteRt(files, threads) {
  const { loadLiteRt, loadAndCompile, Tensor } = await import(files.api);
  // It appends a file name to the address it is given, which a fragment makes harmless.
  self.Module = { locateFile: () => files.wasm, mainScriptUrlOrBlob: files.js };
  await loadLiteRt(`${files.js}#`, { threads: threads > 1 });

  return async (bytes, { inputs, outputs }) => {
    const options = { accelerator: "wasm", cpuOptions: { numThreads: threads } };
    const compiled = await loadAndCompile(bytes, options);
    // Its order is the signature's, which need not be the file's.
    const sources = compiled
      .getInputDetails()
      .map((p) => inputs.findIndex((i) => i.name === p.name));
    const places = outputs.map((name) =>
      compiled.getOutputDetails().findIndex((p) => p.name === name),
    );
    return {
      async call(feed) {
        const tensors = sources.map((at) => new Tensor(feed[at], inputs[at].shape));
        const results = await compiled.run(tensors);
        const arrays = places.map((at) => results[at].toTypedArray());
        for (const tensor of tensors) tensor.delete();
        for (const tensor of results) tensor.delete();
        return arrays;
      },
      facts: () => ({ ops: [], delegated: compiled.isFullyAccelerated }),
      release: () => compiled.delete(),
    };
  };
}

async function startOrt(files, threads) {
  // The profile is printed rather than returned, through the console.log found at start-up.
  let printed = [];
  console.log = (line) => printed.push(line);
  const { env, InferenceSession, Tensor } = await import(files.api);
  Object.assign(env.wasm, { numThreads: threads, wasmPaths: { mjs: files.js, wasm: files.wasm } });

  return async (bytes, { inputs, disabledRewrites }, profile = false) => {
    const session = await InferenceSession.create(bytes, {
      executionProviders: ["wasm"],
      enableProfiling: profile,
      extra: { optimization: { disable_specified_optimizers: disabledRewrites.join(";") } },
    });
    return {
      async call(feed) {
        const named = {};
        inputs.forEach(({ name, dtype, shape }, at) => {
          named[name] = new Tensor(dtype, feed[at], shape);
        });
        const results = await session.run(named);
        return session.outputNames.map((name) => results[name].data);
      },
      // The ops are those of all calls so far.
      facts() {
        printed = [];
        session.endProfiling();
        const matches = printed.join("").matchAll(/"op_name" *: *"([^"]+)"/g);
        return { ops: Array.from(matches, (match) => match[1]), delegated: null };
      },
      release: () => session.release(),
    };
  };
}
