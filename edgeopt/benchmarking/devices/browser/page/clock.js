// The browser's clock, which is blunted on purpose: by as much as 1 ms on iOS.

export const now = () => performance.now() / 1000;

export function measureTick() {
  const steps = [];
  for (let last = now(); steps.length < 9;) {
    const time = now();
    if (time > last) steps.push(time - last);
    last = time;
  }
  return steps.sort((a, b) => a - b)[steps.length >> 1];
}
