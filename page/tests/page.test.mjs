// The page agrees with `arc verify` and `arc why`, and no proof can make it do anything else.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { after, test } from "node:test";
import * as lab from "./lab.mjs";

const { account, choose, facts, matching, read, shell, verdict, write } = lab;
const VECTORS = lab.setting("VECTORS");
const MARKUP = "<img src=x onerror=alert(1)>";
const BINARY = Buffer.from([0xff, 0, 0x3c]);
after(lab.close);

write("input", `${MARKUP}</pre>\u001b[2J\u202etxt.exe\nsecond line`);
write("binary", BINARY);
write("name", `${MARKUP}\u202e\u001b\u200b\n.txt`);
shell(`
  arc create c
  arc export c -o backup.arc
  ARC_HOME=../operator arc host card >card
  arc export c --to card -o gone.arc
  arc import backup.arc --take-over
  arc mount c /p . --allow write --keep --hide secret --purpose '${MARKUP}'
  arc prove c -o early
  arc run c -- sh -ec 'cd /world/p; cat input binary >output; echo findings >"$(cat name)"; ! touch secret'
  arc run c -- sh -ec 'cd /world/p; for n in $(seq 30); do echo $n >file-$n; done; arc sign output' >credential
`);
const owner = shell("arc id");
const written = JSON.parse(shell("arc why c /p/output --json")).entry.seq;
const witness = await lab.withWitness(owner, (url, key) =>
  shell(`
    arc witness add c ${url} ${key}
    arc prove c --disclose -o whole
    arc prove c --why ${written} -o chosen
    arc checkpoint c >checkpoint
  `),
);
const entries = jsonLines(shell("arc log c --json"));

/** @param {string} text */
function jsonLines(text) {
  return text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}

/**
 * The headline that goes with what `arc verify` says.
 * @param {string} words
 */
function headline(words) {
  const said = shell(`arc verify ${words} 2>&1 || test $? = 3`).split("\n")[0];
  return said.replace(/^valid:/, "Valid:").replace(/^(arc: )?error:/, "Not valid:");
}

/**
 * @param {string} name
 * @param {Parameters<typeof lab.withPage>[0]} act
 * @param {Parameters<typeof lab.withPage>[1]} [options]
 */
function inPage(name, act, options) {
  test(name, async () => assert.deepEqual(await lab.withPage(act, options), []));
}

for (const [history, forgeries] of [
  ["history", "forgeries"],
  ["network", "network-forgeries"],
]) {
  inPage(`${history}.jsonl holds, and each of its forgeries fails at its entry`, async (page) => {
    const path = `${VECTORS}/${history}.jsonl`;
    assert.match(await choose(page, path), /^Valid: \d+ entries, all signed/);
    const [lines, all] = [read(path).split("\n").slice(1), jsonLines(read(`${VECTORS}/${forgeries}.jsonl`))];
    assert.ok(all.length > 10);
    for (const { name, reason, seq, header, keep, rest } of all) {
      const said = await choose(
        page,
        write("forged", [header, ...lines.slice(0, keep), ...rest, ""].join("\n")),
      );
      const place = `Not valid: the proof does not hold at entry ${seq} (line ${seq + 2}): `;
      assert.ok(said.startsWith(place) && said.includes(reason), `${name}: ${said}`);
      assert.equal(await page.locator("#rows tr").count(), 0);
    }
  });
}

inPage("a history gets the verdict of arc verify, with its epochs, gap and witness", async (page) => {
  assert.equal(await choose(page, "whole"), headline("whole"));
  const [shown, said] = [await facts(page, "#facts"), JSON.parse(shell("arc verify whole --json"))];
  assert.deepEqual([shown.Scope, shown.Computer, shown.Owner, shown["Owner key"]].flat(), [
    "history",
    said.did,
    owner,
    said.owner_key,
  ]);
  const last = said.epochs.at(-1);
  assert.match(shown.Epochs.at(-2) ?? "", new RegExp(`^a gap before epoch ${last.epoch}`));
  assert.equal(shown.Epochs.at(-1), `${last.epoch}: ${last.host}, from entry ${last.from}`);
  assert.ok(shown.Witnesses[0].startsWith(witness));
  assert.match(await page.innerText("#cautions"), /Anyone can make an owner.*gap.*Anyone can be a witness/s);
});

inPage("a damaged file fails as it does in arc verify", async (page) => {
  const whole = read("whole");
  for (const damaged of [
    "",
    whole.slice(0, whole.length / 2),
    whole.replace("/p/file-7", "/p/file-8"),
    whole.replace('"arc_proof":1', '"arc_proof":2'),
    whole.replace('{"payload":"', '{"payload":"AAAA'),
    read("chosen").replace("/p/output", "/p/outpun"),
    read("credential").replace(/"name": ?"output"/, '"name":"other"'),
    "[".repeat(100_000),
    BINARY,
  ]) {
    const said = await choose(page, write("damaged", damaged));
    assert.match(said, /^Not valid/);
    assert.equal(said, headline("damaged"));
  }
});

inPage("a proof is held to what the reader expects", async (page) => {
  const stranger = JSON.parse(shell(`arc verify ${VECTORS}/history.jsonl --json`));
  await page.click("summary");
  for (const [proof, id, value, wanted] of /** @type {const} */ ([
    ["whole", "#owner", ` ${owner} `, /^Valid/],
    ["whole", "#owner", stranger.owner, /^Not valid.*the owner is/],
    ["whole", "#owner", "nobody", /^Not checked: the expected owner/],
    ["whole", "#owner-key", stranger.owner_key, /^Not valid: the owner's key/],
    ["whole", "#checkpoint", read("checkpoint"), /^Valid/],
    ["early", "#checkpoint", read("checkpoint"), /^Not valid.*rollback/],
    ["whole", "#witnesses", `${witness}\n`, /^Valid/],
    ["early", "#witnesses", witness, /^Not valid.*has not cosigned/],
  ])) {
    await page.click("#forget");
    assert.match(await choose(page, proof), /^Valid/);
    await page.fill(id, value);
    assert.match(await verdict(page), /^Not checked/);
    await page.click("#verify");
    assert.match(await verdict(page), wanted);
  }
});

inPage("a credential verifies, and only with the file that was signed", async (page) => {
  assert.match(await choose(page, "credential"), /^Valid: the computer signed output at /);
  assert.match(await choose(page, "output", "#signed"), /^Valid/);
  assert.deepEqual((await facts(page, "#facts"))["As you expected"], ["the signed file"]);
  for (const other of ["input", write("empty", "")]) {
    assert.match(await choose(page, other, "#signed"), /^Not valid.*not the file that was signed/);
  }
  assert.match(await choose(page, "whole"), /^Not checked.*goes with a credential/);
});

inPage("an entry is shown whole, with the account of arc why", async (page) => {
  for (const proof of ["whole", "chosen"]) {
    assert.equal(await choose(page, proof), headline(proof));
    const [shown, why] = [
      await account(page, written),
      JSON.parse(shell(`arc why --proof ${proof} ${written} --json`)),
    ];
    assert.deepEqual(JSON.parse(await page.innerText("#entry-json")), entries[written]);
    assert.deepEqual(shown["On behalf of"], [owner]);
    assert.ok(shown["Permitted by"][1].includes(why.permitted_by[0].grant));
    assert.match(shown.Command[0], /^sh -ec 'cd \/world\/p; cat input binary/);
    const inputs = why.produced_by.inputs.map((/** @type {{path: string}} */ input) => input.path);
    assert.deepEqual(shown.Inputs, inputs.reverse());
    assert.equal("Scope" in shown, proof === "chosen");
    await page.keyboard.press("Escape");
  }
  assert.match(await page.innerText("#cautions"), /inclusion only/);
});

inPage("an account names the models and the requests that left", async (page) => {
  const path = `${VECTORS}/network.jsonl`;
  const { seq, net } = jsonLines(read(path)).find((entry) => entry.net?.usage);
  await choose(page, path);
  const shown = await account(page, seq);
  assert.ok(shown.Models[0].startsWith(`${net.usage.model}: 1 call, `), shown.Models[0]);
  assert.ok(shown.Left[0].startsWith(`${net.method} ${net.url}, `), shown.Left[0]);
});

inPage("a proof's text stays text, and hides nothing", async (page) => {
  await choose(page, "whole");
  const named = entries.filter((entry) => entry.path?.includes("<img"));
  await page.fill("#text", "/P/<IMG");
  await matching(page, named.length);
  assert.ok((await page.innerText("#rows")).includes(`/p/${MARKUP}\\u{202e}\\u{1b}\\u{200b}\\u{a}.txt`));
  await account(page, named[0].seq);
  const payloadOf = (/** @type {string} */ path) =>
    page.locator("#why p", { hasText: path }).getByText("payload");

  await payloadOf("/p/input").click();
  await page.waitForSelector("#payload[open]");
  assert.equal(
    await page.innerText("#payload-text"),
    `${MARKUP}</pre>\\u{1b}[2J\\u{202e}txt.exe\nsecond line`,
  );
  assert.equal(await page.locator("img").count(), 0);
  assert.doesNotMatch(await page.innerText("body"), /[^\P{Cc}\n\t]|\p{Cf}/u);

  await page.keyboard.press("Escape");
  await payloadOf("/p/binary").click();
  const [saved] = await Promise.all([page.waitForEvent("download"), page.click("#payload[open] #save")]);
  assert.equal(await page.innerText("#payload-text"), "ff 00 3c");
  assert.deepEqual(readFileSync(await saved.path()), BINARY);
});

test("the page's policy refuses the network, markup and other scripts", async () => {
  let requests = 0;
  const server = createServer((_, reply) => reply.end(String(++requests))).listen(0, "127.0.0.1");
  await once(server, "listening");
  const url = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}/`;
  const act = async (/** @type {import("playwright-core").Page} */ page) => {
    await choose(page, "early");
    const get = (/** @type {string} */ url) => fetch(url, { mode: "no-cors" }).then(() => undefined);
    await assert.rejects(page.evaluate(get, url));
    await assert.rejects(page.workers()[0].evaluate(get, url));
    await assert.rejects(page.evaluate(() => document.body.insertAdjacentHTML("beforeend", "<b>")));
    await assert.rejects(
      page.evaluate(() => new Worker("blob:other").terminate()),
      /TrustedScriptURL/,
    );
  };
  const troubles = await lab.withPage(act, { offline: false }).finally(() => server.close());
  assert.match(troubles.join("\n"), /Content Security Policy/);
  assert.equal(requests, 0);
});

inPage("a dropped proof can be filtered, paged and read by keyboard", async (page) => {
  await page.evaluate((text) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], "proof"));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
  }, read("whole"));
  assert.match(await verdict(page), /^Valid/);
  await page.press("#next", "Enter");
  await page.getByLabel("Entry 50", { exact: true }).waitFor();
  for (const key of ["Tab", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await page.waitForSelector("#entry[open]");
  assert.equal(
    await page.innerText("#entry-title"),
    `Entry 51: ${entries[51].action} ${entries[51].outcome}`,
  );
  await page.keyboard.press("Escape");
  assert.equal(await page.innerText(":focus"), "51");

  await page.selectOption("#outcome", "denied");
  await matching(page, jsonLines(shell("arc log c --json --outcome denied")).length);
  await page.selectOption("#outcome", "ok");
  await page.selectOption("#action", "file.write");
  await matching(page, jsonLines(shell("arc log c --json --outcome ok --action file.write")).length);
  await page.fill("#text", entries[written].content);
  await matching(page, 1);
});

inPage(
  "it fits a narrow, dark screen",
  async (page) => {
    await page.click("summary");
    await choose(page, "whole");
    assert.equal(
      await page.$eval("body", (body) => getComputedStyle(body).backgroundColor),
      "rgb(21, 23, 26)",
    );
    await account(page, written);
    for (const part of ["html", "#entry"]) {
      assert.equal(await page.$eval(part, (it) => it.scrollWidth - it.clientWidth), 0, part);
    }
  },
  { viewport: { width: 320, height: 640 }, colorScheme: "dark" },
);

inPage("100,000 entries leave the page free, and small", async (page) => {
  write("touch.py", "import os\nfor n in range(50_000): os.utime('/world/p/input', (n, n))");
  shell("arc create big; arc mount big /p . --allow write; arc run big -- python3 /world/p/touch.py");
  shell("arc prove big -o big");
  const { entries: count } = JSON.parse(shell("head -1 big"));
  assert.ok(count > 100_000, count);

  page.setDefaultTimeout(300_000);
  // A page that verified on its own thread could not take the second proof before it had finished.
  await Promise.all([page.waitForEvent("worker"), lab.give(page, "big")]);
  assert.equal(await page.getAttribute("#verdict", "data-status"), "busy");
  assert.equal(await choose(page, "early"), headline("early"));

  assert.match(await choose(page, "big"), new RegExp(`^Valid: ${count} entries`));
  await page.fill("#page", "999999");
  await page.keyboard.press("Enter");
  await page.getByLabel(`Entry ${count - 1}`, { exact: true }).waitFor();
  assert.match((await account(page, 99_999)).Command[0], /touch\.py/);
  assert.ok((await page.locator("*").count()) < 1000);
});
