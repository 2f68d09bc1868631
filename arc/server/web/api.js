// Requests to the server that this page came from. The key goes in a header, never in an address.

const STORED = "arc.key";

/** Why the server did not do something. The status is 0 if it did not answer. */
export class Refusal extends Error {
  constructor(status, { message, fix }) {
    super(message);
    Object.assign(this, { status, fix });
  }
}

export function storedKey() {
  return localStorage.getItem(STORED);
}

/** Signs in with `key`, or with none, out. */
export function storeKey(key) {
  if (key) localStorage.setItem(STORED, key);
  else localStorage.removeItem(STORED);
}

/** The route of a computer, or of something in it. */
export function route(name, ...parts) {
  return `/v1/computers/${[name, ...parts].map(encodeURIComponent).join("/")}`;
}

/** The answer to one request, as JSON if it is that. */
export async function call(method, path, options = {}) {
  const response = await send(method, path, options);
  return response.headers.get("content-type") === "application/json" ? response.json() : response.text();
}

/** The values of a stream of JSON lines, in batches as they arrive. The first is empty, and says that it is open. */
export async function* stream(path, options) {
  const reader = (await send("GET", path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  yield [];
  for (let rest = "", read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    yield lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

export function socket(path, query) {
  return new WebSocket(located(path, query).href.replace(/^http/, "ws"), ["arc", `key.${storedKey()}`]);
}

/** Resolves after `ms`, and not before the page can be seen. */
export async function rest(ms) {
  await new Promise((resolve) => setTimeout(resolve, ms));
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

async function send(method, path, { query, body, signal, key }) {
  const headers = { authorization: `Bearer ${key ?? storedKey()}` };
  if (body) headers["content-type"] = "application/json";
  const request = { method, headers, signal, body: JSON.stringify(body), cache: "no-store" };
  const response = await fetch(located(path, query), request).catch((error) => {
    signal?.throwIfAborted();
    throw new Refusal(0, {
      message: "The server does not answer.",
      fix: `Is \`arc serve\` running? (${error.message})`,
    });
  });
  if (response.ok) return response;
  if (response.status === 401 && !key) dispatchEvent(new Event("refused"));
  const said = await response.json().catch(() => ({}));
  throw new Refusal(response.status, said.error ?? { message: `The server answered ${response.status}.` });
}

function located(path, query = {}) {
  const url = new URL(path, location.origin);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value || value === 0));
  return url;
}
