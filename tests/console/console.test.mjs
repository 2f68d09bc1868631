// The console, as its owner uses it. The tests run in order, on one server.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import * as lab from "./lab.mjs";
import { build, mailed } from "./scene.mjs";

const { eventually, json, open, shell, url } = lab;
const MARKUP = "<img src=x onerror=alert(1)>";
const SIZES = { desktop: { width: 1280, height: 800 }, phone: { width: 390, height: 780 } };
after(lab.close);

let page;
/** The key of that page's browser. */
let own;

const press = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
const see = (text, within = page) => within.getByText(text).first().waitFor();
const entries = async (flags) =>
  (await shell(`arc log scout --json ${flags}`)).split("\n").filter(Boolean).map(JSON.parse);

/** Checks that nothing is wider than the screen, at each size, and saves pictures if those are wanted. */
async function look(name, shown = page) {
  for (const [device, size] of Object.entries(SIZES).reverse()) {
    await shown.setViewportSize(size);
    const wide = await shown.$$eval("html, .page, dialog, .card", (all) =>
      all.filter((one) => one.scrollWidth > one.clientWidth + 1).map((one) => one.className || one.tagName),
    );
    for (const colorScheme of process.env.PICTURES ? ["dark", "light"] : []) {
      await shown.emulateMedia({ colorScheme });
      await shown.screenshot({ path: join(process.env.PICTURES, `${name}-${device}-${colorScheme}.png`) });
    }
    assert.deepEqual(wide, [], `${name}, on a ${device}`);
  }
}

test("without a key it says how to get in, and with one and no computer, how to make one", async () => {
  const stranger = await lab.visit(url);
  await see("arc pair", stranger);
  await look("signin", stranger);
  await stranger.fill("#key", `e2b_${"0".repeat(40)}`);
  await press("Sign in", stranger);
  await stranger.getByRole("alert").waitFor();
  await stranger.fill("#key", await shell("arc token create"));
  await press("Sign in", stranger);
  await see("arc run --write . -- bash", stranger);
  await look("empty", stranger);
  await stranger.close();
});

test("one link signs in and pairs, once, and dies with its command", async () => {
  await build();
  const pairing = await lab.begin("pair");
  page = await lab.visit(pairing.line);
  assert.equal(await pairing.ended, 0, pairing.said);
  await page.getByRole("main").getByRole("link", { name: "scout" }).waitFor();
  assert.equal(page.url(), `${url}/#/`);
  const [listed] = await json("pair --list");
  assert.deepEqual(listed.computers, ["night-shift", "scout"]);
  own = listed.browser;
  await open(page, "browser");
  await see(`arc unpair ${own}`);
  await see("night-shift", page.getByRole("table"));
  await look("browser");
  const exported = await page.evaluate(async () => {
    const { key } = await (await import("/console/signer.js")).identity();
    return crypto.subtle.exportKey("pkcs8", key).catch((error) => error.name);
  });
  assert.equal(exported, "InvalidAccessError");

  const abandoned = await lab.begin("pair");
  abandoned.child.kill("SIGINT");
  await abandoned.ended;
  for (const { line } of [pairing, abandoned]) {
    const late = await lab.visit(line);
    await see("has been used, or has expired", late);
    await late.close();
  }
});

test("a message is sent, its request is approved, and why names the browser", async () => {
  await open(page, "c/scout/messages");
  await see("It now rounds");
  await page.getByLabel("Message", { exact: true }).fill("Mail the team about it.");
  await page.keyboard.press("Enter");
  await eventually("it asks", async () => (await json("requests scout")).length === 1);
  await open(page, "waiting");
  await see("The rates test passes again");
  assert.deepEqual(mailed, []);
  await press("Approve");
  await see("Nothing waits for you");
  await eventually(
    "it is sent",
    async () => (await entries("--path /mail --action net.request --outcome ok")).length,
  );
  assert.match(mailed.join(), /passes again/);
  const { entry, permitted_by } = await json("why scout /mail/send");
  assert.equal(permitted_by[1].approval.browser, own);
  assert.match(await shell("arc why scout /mail/send"), new RegExp(`owner's browser ${own}`));

  await open(page, "c/scout/timeline");
  await press(`Why entry ${entry.seq}`);
  const why = page.getByRole("dialog", { name: "Why" });
  await see(`Approved by the owner's browser …${own.slice(-8)}`, why);
  for (const text of ["tell the team", "/docs/note.json", "POST http://mail.test/send", "key:"])
    await see(text, why);
  await look("why");
  await page.keyboard.press("Escape");
  await why.waitFor({ state: "detached" });
});

test("every page shows what is there, and fits a phone", async () => {
  await shell(`
    arc send scout 'Mail it again.'
    arc run scout --detach -- arc request https://pypi.test --allow read --purpose 'install pytest'
    arc run scout --detach -- arc spawn --grant /repo/tests:read --budget read=50B/day --purpose 'watch the tests' \\
      -- sh -c 'cat /world/repo/tests/*; sleep 600'
    arc run scout --detach -- arc spawn --grant /docs:read --budget read=2kB --purpose 'look up the rounding rule' \\
      -- sh -c 'cat /world/docs/rounding.md; sleep 600'
  `);
  const pages = {
    requests: ["arc approve scout", "passes again"],
    overview: ["2 requests wait", "11,680"],
    timeline: ["grant.request", "Live"],
    grants: ["11,680 of 40,000 tokens a day", "1.72 kB of 2 kB read"],
    world: ["/world/repo", "model"],
    changes: ["+    return round(amount * rate, 2)", "+- Round to the cent."],
    messages: ["Sent.", "Mail it again."],
  };
  for (const [tab, texts] of Object.entries(pages)) {
    await open(page, `c/scout/${tab}`);
    for (const text of texts) await see(text, page.locator(".page"));
    await look(tab);
  }
  await open(page, "");
  await see("1 running · 1 stopped");
  await look("computers");
  await open(page, "c/night-shift/grants");
  await see("Nothing is granted");
  await look("no-grants");
});

test("the world is the agent's, and to look at it leaves no entry", async () => {
  const before = await entries("--path /repo");
  await open(page, "c/scout/world");
  await page.getByRole("link", { name: "repo", exact: true }).click();
  await see("CHANGES.md");
  const names = await page.locator(".files .literal").allTextContents();
  assert.deepEqual(await entries("--path /repo"), before);
  assert.deepEqual(names, (await shell("arc run scout -- ls -A /world/repo")).split("\n"));
  assert.ok(!names.includes(".env"));
});

test("a browser that is not paired can only look, and a paired one denies", async () => {
  const other = await lab.visit(url);
  await other.fill("#key", await shell("arc token create --scope read"));
  await press("Sign in", other);
  await other.getByRole("link", { name: /^Waiting/ }).click();
  await see("arc pair scout --browser did:key:", other);
  assert.equal(await other.getByRole("button", { name: /Approve|Deny/ }).count(), 0);
  await look("unpaired", other);
  await other.close();

  await open(page, "c/scout/requests");
  await press("Deny", page.getByRole("article").filter({ hasText: "passes again" }));
  await eventually("it is denied", async () => (await json("requests scout")).length === 1);
  assert.equal(mailed.length, 1);
});

test("a grant is revoked by keyboard alone, and the timeline shows that as it happens", async () => {
  const watcher = await page.context().newPage();
  await open(watcher, "c/scout/timeline?action=grant.revoke&path=/repo");
  await see("Live", watcher);
  await open(page, "c/scout/overview");
  await see("Under its grants");
  await page.keyboard.press("4");
  await page.getByRole("group", { name: "Grant on /repo/tests" }).waitFor();
  await page.keyboard.press("j");
  await page.keyboard.press("Enter");
  await see("Revoke this grant?");
  await look("revoke");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await see("Revoked /repo");
  const states = (await json("grants scout"))
    .filter(({ path }) => path.startsWith("/repo"))
    .map(({ state }) => state);
  assert.deepEqual(states, ["revoked", "revoked"]);
  assert.doesNotMatch(await shell("arc run scout -- ls /world"), /repo/);
  await see(own, watcher);
  await watcher.close();
});

test("a terminal runs a shell in the sandbox", async () => {
  await open(page, "c/scout/terminal");
  await press("Open a shell");
  await page.keyboard.type(
    "ls --color /world; echo $((6 * 7))-$HOME; sh -c 'echo started$?; exec sleep 600'\n",
  );
  await see("42-/home/agent");
  await see("started0");
  await page.keyboard.press("Control+c");
  await see("^C");
  await page.keyboard.type(`echo '${MARKUP}'$?\n`);
  await see(`${MARKUP}130`);
  await look("terminal");
  await page.keyboard.type("exit 3\n");
  await see("ended with status 3");
});

test("an agent's names, messages and requests stay text", async () => {
  lab.write("odd/name", `${MARKUP}\u202egpj.exe\n${"long".repeat(40)}`);
  await shell(`
    arc mount scout /odd odd --allow write --review --purpose '${MARKUP}'
    arc run scout -- sh -c 'cd /world/odd; cat name >"$(cat name)"'
    arc send scout "$(cat odd/name)" --wait
    arc run scout --detach -- curl -s mail.test/send --data-binary @/world/odd/name
  `);
  const escaped = `${MARKUP}\\u{202e}gpj.exe`;
  const places = ["world?path=/odd", "changes", "messages", "requests", "timeline"];
  for (const [place, text] of [...places.map((place) => [place, escaped]), ["grants", MARKUP]]) {
    await open(page, `c/scout/${place}`);
    await see(text, page.locator(".page"));
    assert.equal(await page.locator("main img").count(), 0);
    assert.doesNotMatch(await page.textContent("main"), /\u202e/);
    await look(`odd-${place.split("?")[0]}`);
  }
  await open(page, "c/scout/world?path=/odd");
  await press("Why", page.getByRole("row").filter({ hasText: "gpj.exe" }));
  await see(escaped, page.getByRole("dialog"));
});

test("no request left the origin, nothing was thrown, and no address or log held a secret", async () => {
  assert.deepEqual(lab.troubles, []);
  assert.ok(lab.addresses.some((address) => address.startsWith("ws:")));
  assert.doesNotMatch(lab.addresses.join("\n") + lab.server.said, /e2b_[0-9a-f]|join=/);
  const parsed = () => document.body.insertAdjacentHTML("beforeend", "<p>markup</p>");
  await assert.rejects(page.evaluate(parsed), /TrustedHTML/);
});

test("a page of another origin cannot drive the API, even with a key", async () => {
  const elsewhere = await lab.listen((_, response) =>
    response.setHeader("content-type", "text/html").end("<p>Hello"),
  );
  const other = await page.context().newPage();
  await other.goto(`http://${elsewhere}`);
  const attempt = async ({ url, key }) => {
    const session = `${url}/v1/computers/night-shift/sessions/main`;
    const headers = { authorization: `Bearer ${key}` };
    await fetch(`${session}/start`, { method: "POST", mode: "no-cors", headers, credentials: "include" });
    const fetched = await fetch(`${session}/start`, { method: "POST", headers }).catch(() => ({}));
    const opened = await new Promise((resolve) => {
      const socket = new WebSocket(`${session.replace("http", "ws")}/terminal`, ["arc", `key.${key}`]);
      [socket.onopen, socket.onerror] = [() => resolve(true), () => resolve(false)];
    });
    return { started: fetched.ok === true, opened };
  };
  const given = { url, key: await page.evaluate(() => localStorage.getItem("arc.key")) };
  const before = await json("show night-shift");
  assert.deepEqual(await other.evaluate(attempt, given), { started: false, opened: false });
  assert.deepEqual((await json("show night-shift")).log, before.log);
  const refusal = other.waitForEvent("console", (said) => said.text().includes("frame-ancestors"));
  await other.evaluate(
    (src) => document.body.append(Object.assign(document.createElement("iframe"), { src })),
    url,
  );
  await refusal;
  // From the console's own origin, the same script works.
  assert.deepEqual(await page.evaluate(attempt, given), { started: true, opened: true });
});

test("unpairing signs the browser out, with one reload, and the history verifies", async () => {
  let loads = 0;
  page.on("request", (request) => {
    loads += request.isNavigationRequest();
  });
  // The sign-in page is slow to come, so that several of this page's requests are refused meanwhile.
  const refusals = new Set();
  page.on("response", (response) => response.status() === 401 && refusals.add(response));
  await page.route(`${url}/`, async (route) => {
    await eventually("two requests are refused", () => refusals.size > 1);
    await route.continue();
  });
  const { computers, keys } = await json(`unpair ${own.slice(-8)}`);
  assert.deepEqual([computers, keys.length], [["night-shift", "scout"], 1]);
  await see("Sign in to arc");
  assert.equal(loads, 1);
  assert.deepEqual(await json("pair --list"), []);
  await shell("arc prove scout -o proof && arc verify proof");
});
