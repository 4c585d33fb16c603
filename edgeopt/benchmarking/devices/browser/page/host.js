// Talks to the edgeopt process that serves this page.

const PING_MS = 1000;
let ticket = ""; // given to the first page that asks, so that a run never mixes two browsers
let lastPing = 0;

export async function post(kind, content = {}) {
  let response;
  try {
    response = await fetch(kind, { method: "POST", body: JSON.stringify({ ticket, content }) });
  } catch {
    throw new Error("edgeopt cannot be reached any more; see its terminal.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export async function join(browser) {
  ({ ticket } = await post("join", browser));
  addEventListener("pagehide", () => {
    navigator.sendBeacon("leave", JSON.stringify({ ticket, content: {} }));
  });
}

// Sent only as work gets done, so that a hung runtime falls silent.
export function ping() {
  if (Date.now() - lastPing < PING_MS) return;
  lastPing = Date.now();
  post("ping").catch(() => {}); // the next answer will find out
}

export async function nextJob() {
  for (;;) {
    const { job } = await post("next");
    if (job) return job;
  }
}
