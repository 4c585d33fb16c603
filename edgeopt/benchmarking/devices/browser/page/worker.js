// A classic script, because LiteRT.js needs importScripts, which module workers lack.

onmessage = async ({ data: { task, ...details } }) => {
  try {
    const { tasks } = await import("./tasks.js");
    postMessage({ result: await tasks[task](details) });
  } catch (error) {
    postMessage({ error: String(error?.message ?? error) });
  }
};
