// The ways in: the link that `arc pair` prints, or an API key.

import { call, storeKey } from "../api.js";
import { fill, h, reload } from "../dom.js";
import { command, failure } from "../parts.js";
import { identity } from "../signer.js";

/** Trades the code in the address, if there is one, for a key. Returns what went wrong. */
export async function join() {
  const code = /^#join=(\w+)$/.exec(location.hash)?.[1];
  if (!code) return null;
  history.replaceState(null, "", "#/");
  try {
    const body = { browser: (await identity()).did ?? null };
    storeKey((await call("POST", "/console/join", { key: code, body })).key);
    return null;
  } catch (error) {
    return error;
  }
}

export function signInPage(problem) {
  const said = h("div", { hidden: !problem }, problem && failure(problem));
  const field = h("input", {
    id: "key",
    type: "password",
    autocomplete: "off",
    required: true,
    placeholder: "e2b_…",
  });
  const onsubmit = async (event) => {
    event.preventDefault();
    const key = field.value.trim();
    try {
      if (!/^\w+$/.test(key)) throw new Error("That is not an API key.");
      await call("GET", "/v1/key", { key });
      storeKey(key);
      reload();
    } catch (error) {
      fill(said, failure(error));
      said.hidden = false;
    }
  };
  return door(
    "Sign in to arc",
    said,
    h(
      "p.quiet",
      "Run this on the server, and open the link that it prints. The link signs this browser in, and pairs it so that it can approve and revoke.",
    ),
    command("arc pair"),
    h(
      "form.stack",
      { onsubmit },
      h("label.quiet", { for: "key" }, "Or paste an API key"),
      h("div.row", field, h("button.primary", "Sign in")),
    ),
  );
}

export function unreachablePage(error) {
  return door("Waiting for the server", failure(error));
}

function door(title, ...children) {
  return h(
    "div.door.stack",
    { role: "main" },
    h("img", { src: "/console/icon.svg", alt: "" }),
    h("h1", title),
    children,
  );
}
