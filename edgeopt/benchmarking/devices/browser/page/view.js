// What the page shows. Names come from the user's files, so they only ever go in as text.

const element = (id) => document.getElementById(id);
const rows = [];
let wakeLock;

export function showStatus(text) {
  if (document.body.dataset.state === "running") element("status").textContent = text;
}

export function showProgress(fraction) {
  element("progress").value = fraction;
}

export function showEnd(state, text) {
  showStatus(text);
  document.body.dataset.state = state;
  wakeLock?.release();
}

export function showDropped(rounds) {
  element("dropped").textContent = `Rounds dropped because this tab was hidden: ${rounds}`;
}

export function showModels(labels) {
  const table = element("models");
  table.hidden = false;
  for (const label of labels) {
    const row = table.tBodies[0].insertRow();
    row.insertCell().textContent = label;
    rows.push({ cell: row.insertCell(), times: [] });
  }
}

export function showTimes(index, seconds) {
  const { cell, times } = rows[index];
  times.push(...seconds);
  times.sort((a, b) => a - b);
  cell.textContent = (1e6 * times[times.length >> 1]).toFixed(1);
}

// Browsers offer the lock only on https and localhost, and take it back from a hidden tab.
export async function keepAwake() {
  if (document.hidden || document.body.dataset.state !== "running") return;
  try {
    wakeLock = await navigator.wakeLock.request("screen");
    element("advice").textContent = "Keep this tab in front. The screen will stay on.";
  } catch {
    element("advice").textContent = "Keep this tab in front, and stop the screen from locking.";
  }
}
