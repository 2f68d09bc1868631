// The real binary in homes of its own, and the built page in a browser.

import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

/** @param {string} name */
export function setting(name) {
  return process.env[name] ?? assert.fail(`${name} is not set: run page/test.sh`);
}

const top = mkdtempSync(join(tmpdir(), "arc-page-"));
const cwd = join(top, "project");
const env = { PATH: `${top}/bin:/usr/bin:/bin`, HOME: top, ARC_HOME: join(top, "home") };
for (const folder of ["project", "bin"]) mkdirSync(join(top, folder));
symlinkSync(setting("ARC"), join(top, "bin/arc"));
const browser = await chromium.launch({ executablePath: setting("CHROMIUM") });

export async function close() {
  await browser.close();
  rmSync(top, { recursive: true });
}

/**
 * @param {string} script
 * @param {number} [status] The one that it must end with.
 */
export function shell(script, status = 0) {
  const done = spawnSync("bash", ["-ec", script], { cwd, env, encoding: "utf8", maxBuffer: 64 << 20 });
  assert.equal(done.status, status, `${script}\n${done.stderr}`);
  return done.stdout.trim();
}

/** @param {string} name */
export function read(name) {
  return readFileSync(resolve(cwd, name), "utf8");
}

/**
 * @param {string} name
 * @param {string | Uint8Array} content
 */
export function write(name, content) {
  writeFileSync(join(cwd, name), content);
  return name;
}

/**
 * Runs `act` while a witness listens on loopback, and returns the witness's key.
 * @param {string} owner
 * @param {(url: string, key: string) => void} act
 */
export async function withWitness(owner, act) {
  const words = ["witness", "--json", "--listen", "127.0.0.1:0", "--owner", owner];
  const witness = spawn("arc", words, { cwd, env: { ...env, ARC_HOME: join(top, "witness") } });
  try {
    const [line] = await once(createInterface(witness.stdout), "line");
    const { url, key } = JSON.parse(line);
    act(url, key);
    return String(key);
  } finally {
    witness.kill();
  }
}

/**
 * Opens the page from its file. Returns all that it threw or logged, and each URL that it asked for.
 * @param {(page: Page) => Promise<void>} act
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export async function withPage(act, options = {}) {
  const page = await browser.newPage({ offline: true, ...options });
  const url = pathToFileURL(setting("PAGE")).href;
  /** @type {string[]} */
  const troubles = [];
  page.on("pageerror", (error) => troubles.push(error.message));
  page.on("console", (message) => troubles.push(message.text()));
  page.on("request", (sent) => sent.url() === url || /^blob:/.test(sent.url()) || troubles.push(sent.url()));
  try {
    await page.goto(url);
    await act(page);
    return troubles;
  } finally {
    await page.close();
  }
}

/**
 * Gives a file input a file.
 * @param {Page} page
 * @param {string} name
 */
export async function give(page, name, input = "#proof") {
  const buffer = readFileSync(resolve(cwd, name));
  // The driver sends at most 50 MB as bytes. By path, a name that was just chosen fires no event.
  const small = { name, mimeType: "", buffer };
  await page.setInputFiles(input, buffer.length < 1 << 20 ? small : resolve(cwd, name));
}

/**
 * The same, and returns the verdict.
 * @param {Page} page
 * @param {string} name
 */
export async function choose(page, name, input = "#proof") {
  await give(page, name, input);
  return verdict(page);
}

/** @param {Page} page */
export async function verdict(page) {
  const settled = page.locator("#verdict:not([data-status=busy], [data-status=none])");
  if ((await settled.getAttribute("data-status")) === "valid") await page.waitForSelector("#rows tr");
  return page.innerText("#headline");
}

/**
 * The lines of a description list, by their labels.
 * @param {Page} page
 * @param {string} list
 * @returns {Promise<Record<string, string[]>>}
 */
export function facts(page, list) {
  return page.$$eval(`${list} dt`, (labels) =>
    Object.fromEntries(
      labels.map((label) => {
        const lines = label.nextElementSibling?.querySelectorAll("p > span") ?? [];
        return [label.textContent, Array.from(lines, (line) => line.textContent)];
      }),
    ),
  );
}

/**
 * Waits until the timeline holds so many entries.
 * @param {Page} page
 * @param {number} count
 */
export function matching(page, count) {
  return page.locator("#extent", { hasText: `(${count} entr` }).waitFor();
}

/**
 * Opens an entry from the timeline, and returns its account.
 * @param {Page} page
 * @param {number} seq
 */
export async function account(page, seq) {
  await page.fill("#text", String(seq));
  await page.getByRole("button", { name: `Entry ${seq}`, exact: true }).click();
  await page.waitForSelector("#entry[open] #why dt:text('On behalf of')");
  return facts(page, "#why");
}
