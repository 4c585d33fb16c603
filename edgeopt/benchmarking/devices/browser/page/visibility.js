// Browsers slow a hidden tab down or freeze it, so nothing timed there can be kept.

import { keepAwake, showDropped } from "./view.js";

let changes = 0;
export let dropped = 0;

document.addEventListener("visibilitychange", () => {
  changes++;
  keepAwake();
});

// Repeats `work` until the tab has been in front for the whole of it.
export async function whileVisible(work) {
  for (;;) {
    while (document.hidden) {
      await new Promise((go) => document.addEventListener("visibilitychange", go, { once: true }));
    }
    const before = changes;
    const result = await work();
    if (changes === before) return result;
    showDropped(++dropped);
  }
}
