// The real binary, serving a home of its own, and its console in a browser.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

const DEADLINE_MS = 60_000;
const { ARC, CHROMIUM } = process.env;
assert.ok(ARC && CHROMIUM, "run tests/console/run.sh");

const cwd = mkdtempSync(join(tmpdir(), "arc-console-"));
const env = { PATH: `${cwd}/bin:/usr/bin:/bin`, HOME: cwd, ARC_HOME: join(cwd, "home") };
mkdirSync(join(cwd, "bin"));
symlinkSync(ARC, join(cwd, "bin/arc"));
const { chromium } = createRequire(import.meta.url)("playwright-core");
const browser = await chromium.launch({ executablePath: CHROMIUM });
const [children, servers] = [[], []];

/** What each page threw, opened or was refused by its policy, and each request that it made elsewhere. */
export const troubles = [];
/** The address and the referrer of each request to the server. */
export const addresses = [];
export const server = await begin("serve --listen 127.0.0.1:0");
export const url = server.line;

export async function close() {
  await browser.close();
  for (const child of children) child.kill();
  for (const one of servers) one.close().closeAllConnections();
  await shell('for name in $(ls "$ARC_HOME/computers"); do arc rm "$name" --yes; done');
  rmSync(cwd, { recursive: true });
}

export async function shell(script) {
  const running = promisify(execFile)("bash", ["-ec", script], { cwd, env });
  running.child.stdin.end();
  return (await running).stdout.trim();
}

export async function json(words) {
  return JSON.parse(await shell(`arc ${words} --json`));
}

export function write(name, content) {
  mkdirSync(dirname(join(cwd, name)), { recursive: true });
  writeFileSync(join(cwd, name), content);
}

/** Starts `arc`, and returns its first line, its status to come, and all that it has said. */
export async function begin(words) {
  const child = spawn("arc", words.split(" "), { cwd, env, stdio: ["ignore", "pipe", "pipe"] });
  const started = { child, said: "", ended: once(child, "close").then(([status]) => status) };
  children.push(child);
  for (const stream of [child.stdout, child.stderr]) {
    stream.on("data", (text) => {
      started.said += text;
    });
  }
  const first = once(createInterface(child.stdout), "line");
  [started.line] = await Promise.race([first, started.ended.then(() => [])]);
  assert.ok(started.line, started.said);
  return started;
}

/** Serves on a port of the loopback, and returns its address. */
export async function listen(handle) {
  const one = createServer(handle).listen(0, "127.0.0.1");
  servers.push(one);
  await once(one, "listening");
  return `127.0.0.1:${one.address().port}`;
}

export async function eventually(what, holds) {
  for (const deadline = Date.now() + DEADLINE_MS; !(await holds()); await sleep(100)) {
    assert.ok(Date.now() < deadline, `it never came about that ${what}`);
  }
}

/** A tab in a browser with nothing stored, at `address`. */
export async function visit(address) {
  const context = await browser.newContext({ locale: "en-GB", viewport: { width: 1280, height: 800 } });
  context.setDefaultTimeout(DEADLINE_MS);
  const page = await context.newPage();
  page.on("pageerror", (error) => troubles.push(error.stack));
  page.on("dialog", (dialog) => troubles.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("console", (said) => /Content Security|Trusted/.test(said.text()) && troubles.push(said.text()));
  const note = (to, referrer) =>
    (new URL(to).host === new URL(url).host ? addresses : troubles).push(`${to} ${referrer}`);
  page.on("request", (request) => note(request.url(), request.headers().referer));
  page.on("websocket", (socket) => note(socket.url()));
  await page.goto(address);
  return page;
}

/** Opens one of the console's pages, such as `c/scout/grants`. */
export function open(page, place) {
  return page.goto(`${url}/#/${place}`);
}
