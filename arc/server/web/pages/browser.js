// This browser: its API key, its own signing key, and the computers that it is paired with.

import { storeKey } from "../api.js";
import { fill, h, onChange } from "../dom.js";
import { button, card, command, confirm, facts, tag, titled } from "../parts.js";
import { forget, identity, pairing } from "../signer.js";
import { watch } from "../watch.js";
import { when } from "../words.js";

const MOST_COMPUTERS = 20;

export function browserPage({ app, main, signal }) {
  const { key } = app;
  const [signing, paired] = [h("div"), h("div")];
  const about = facts({
    Key: h("code", key.id),
    Scopes: h(
      "div.row",
      key.scopes.map((scope) => tag(scope)),
    ),
    Reaches: key.computers.join(", ") || "All of the owner's computers",
    Owner: h("code", key.owner),
    Expires: key.expires && when(key.expires),
  });
  const draw = onChange((rows, left) => {
    const line = ([name, time]) =>
      h("tr", h("td.wide", name), h("td.quiet", time ? ["paired ", when(time)] : tag("not paired", "warn")));
    const rest = left > 0 && h("footer.quiet", `“arc pair --list” shows the other ${left}.`);
    fill(paired, rows.length > 0 && card("Pairings", h("table", h("tbody", rows.map(line))), rest));
  });
  const news = watch(signal, 5000, async () => {
    const all = app.computers ?? [];
    const look = async ({ name }) => [name, (await pairing(name, signal))?.time];
    draw(await Promise.all(all.slice(0, MOST_COMPUTERS).map(look)), all.length - MOST_COMPUTERS);
  });
  app.onList = onChangeOfNames(app, news.again);
  const leave = button("end", "Sign out", signOut);
  titled(main, "This browser", leave).append(
    news.trouble,
    h("div.stack.narrow", card("Signed in", about), signing, paired),
  );
  identity().then(({ did, reason }) => {
    const text =
      "No script can read this key. Once you pair it with a computer, it can approve, deny and revoke there, and nothing else.";
    const inside = did
      ? [
          h("p.quiet", text),
          h("p", "To pair it with all your computers:"),
          command(`arc pair --browser ${did}`),
          h("p", "To end that:"),
          command(`arc unpair ${did}`),
        ]
      : h("p", reason);
    fill(signing, card("Its own key", h("div.inside.stack", inside)));
  });
}

/** Says what it takes for this browser to `verb` on the computer `name`. */
export function unpaired(name, verb) {
  const notice = h("div.notice");
  identity().then(({ did, reason }) => {
    const text = `To ${verb} from here, pair this browser with ${name}. Run this where your key is:`;
    fill(notice, h("p", reason ?? text), did && command(`arc pair ${name} --browser ${did}`));
  });
  return notice;
}

function onChangeOfNames(app, act) {
  const changed = onChange(act);
  return () => changed(app.computers.map(({ name }) => name));
}

async function signOut() {
  const text =
    "This browser forgets its API key and destroys its own key, so its pairings are of no more use.";
  if (!(await confirm("Sign out?", text, "Sign out"))) return;
  await forget();
  storeKey(null);
  location.replace("/");
}
