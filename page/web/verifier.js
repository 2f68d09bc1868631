// The worker, as the page sees it.

const workerUrl = (() => {
  const url = URL.createObjectURL(new Blob([byId("worker").textContent], { type: "text/javascript" }));
  // This is the one policy that the page may make, so no other string can become code or markup.
  const policy = globalThis.trustedTypes?.createPolicy("worker", { createScriptURL: () => url });
  return policy?.createScriptURL(url) ?? url;
})();

/** @type {Worker | undefined} */
let worker;
let unanswered = 0;
/**
 * The latest question of each name. Only it is answered, so a late answer never replaces a newer one.
 * @type {Map<keyof Calls, MessagePort>}
 */
const awaited = new Map();

/** Drops every answer that is still to come, and the worker if it is busy with one. */
function forgetQuestions() {
  awaited.clear();
  if (unanswered > 0) stopWorker();
}

function stopWorker() {
  worker?.terminate();
  [worker, unanswered] = [undefined, 0];
}

/**
 * @template {keyof Calls} Name
 * @param {Name} name
 * @param {Parameters<Calls[Name]>[0]} argument
 * @returns {Promise<Reply<Name>>}
 */
function ask(name, argument) {
  return new Promise((resolve, reject) => {
    if (!worker) {
      worker = new Worker(workerUrl);
      worker.postMessage(byId("module").textContent);
    }
    const [asked, { port1, port2 }] = [worker, new MessageChannel()];
    awaited.set(name, port1);
    unanswered += 1;
    port1.onmessage = ({ data }) => {
      port1.close();
      if (asked === worker) unanswered -= 1;
      if (awaited.get(name) !== port1) return;
      if ("error" in data) reject(new Error(data.error));
      else resolve(data.reply);
    };
    asked.onerror = () => reject(new Error("this browser could not run the verifier"));
    asked.postMessage({ name, argument, port: port2 }, [port2]);
  });
}
