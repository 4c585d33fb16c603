// How one load of a model is timed: protocol.py, with its constants, for a coarse clock.

import { now } from "./clock.js";

const sleep = (seconds) => new Promise((wake) => setTimeout(wake, 1000 * seconds));

export class Timer {
  place = 0; // among the inputs
  calls = 1; // that fill a loop

  // `rules` come from the host. `alive` is called between timings.
  constructor(runner, feeds, rules, alive) {
    Object.assign(this, { runner, feeds, rules, alive });
  }

  // The seconds that `calls` calls take together, each on the next input.
  async loop(calls) {
    const { runner, feeds } = this;
    const start = now();
    for (let call = 0; call < calls; call++) await runner.call(feeds[this.place++ % feeds.length]);
    const seconds = now() - start;
    this.alive();
    return seconds;
  }

  // The mean of a loop that lasts about `span`. One with too few ticks to judge by is not kept.
  async loopMean(span = this.rules.LOOP_SECONDS) {
    for (;;) {
      const seconds = await this.loop(this.calls);
      if (seconds >= span / 2) return seconds / this.calls;
      this.calls = Math.ceil(this.calls * Math.min(4, span / seconds));
    }
  }

  async sample(pace, span) {
    if (!pace) return this.loopMean(span);
    await sleep(pace);
    return this.loop(1);
  }

  // Loops until calls stop getting faster, and says whether they did.
  async warmUp() {
    const { LOOP_SECONDS, SAMPLING_SECONDS, MAX_WARM_UP_LOOPS, STEADY_LOOPS, STEADY_WITHIN } =
      this.rules;
    const start = now();
    for (let loops = 0, best = Infinity, unimproved = 0; loops < MAX_WARM_UP_LOOPS; loops++) {
      const mean = await this.loopMean();
      unimproved = mean > best * (1 - STEADY_WITHIN) ? unimproved + 1 : 0;
      best = Math.min(best, mean);
      this.calls = Math.ceil(LOOP_SECONDS / best);
      if (unimproved === STEADY_LOOPS || now() - start > SAMPLING_SECONDS) return true;
    }
    return false;
  }

  async timeLoad(pace, withSingles) {
    const { LOOPS, SAMPLING_SECONDS, PACED_CALLS } = this.rules;
    const firstCall = await this.loop(1);
    const steady = await this.warmUp();
    const means = [];
    for (const start = now(); means.length < (pace ? PACED_CALLS : LOOPS);) {
      means.push(await this.sample(pace));
      if (means.length >= 2 && now() - start > SAMPLING_SECONDS) break;
    }
    const singles = withSingles && (pace || this.calls === 1) ? means : [];
    if (withSingles && singles !== means) {
      while (singles.length < 2 * this.calls) singles.push(await this.loop(1));
    }
    return { firstCall, steady, means, singles };
  }

  async sustain(seconds, pace) {
    const span = Math.max(this.rules.LOOP_SECONDS, seconds / this.rules.SUSTAIN_POINTS);
    await this.warmUp();
    const points = [];
    for (let start = now(), at = 0; at < seconds;) {
      const call = await this.sample(pace, span);
      at = now() - start;
      points.push([at, call]);
    }
    return points;
  }
}
