// Keeps a part of a page up to date, for as long as that page is open.

import { rest } from "./api.js";
import { fill, h } from "./dom.js";
import { failure } from "./parts.js";

/**
 * Runs `step` now and again until `signal` ends. Returns an element that tells of a failure while
 * that lasts, and a function that runs the step at once.
 */
export function watch(signal, ms, step) {
  const trouble = h("div", { hidden: true });
  let last = Promise.resolve();
  const attempt = async () => {
    try {
      if (!signal.aborted) await step();
      trouble.hidden = true;
    } catch (error) {
      if (signal.aborted) return;
      if (trouble.hidden || !trouble.textContent.startsWith(error.message)) fill(trouble, failure(error));
      trouble.hidden = false;
    }
  };
  // One at a time, so that an older answer never replaces a newer one.
  const again = () => {
    last = last.then(attempt);
    return last;
  };
  (async () => {
    while (!signal.aborted) {
      const began = performance.now();
      await again();
      // A slow server is asked less often.
      await rest(ms + 4 * Math.min(performance.now() - began, ms));
    }
  })();
  return { trouble, again };
}
