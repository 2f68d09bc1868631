// A tour with E2B's JavaScript SDK, which finds the server by its three variables.
import assert from "node:assert/strict";
import { CommandExitError, FileNotFoundError, Sandbox } from "e2b";

for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL"]) {
  assert.match(process.env[name], /^http:\/\/127\.0\.0\.1:/);
}
const metadata = { "a b": "c&d" };
const box = await Sandbox.create({ metadata });
assert.equal((await box.commands.run("whoami")).stdout, "user\n");
await assert.rejects(box.commands.run("exit 3"), CommandExitError);

await box.files.write([
  { path: "a/one", data: "1" },
  { path: "a/empty", data: "" },
]);
assert.equal(await box.files.read("a/one"), "1");
assert.equal(await box.files.read("a/empty"), "");
assert.equal((await box.files.list("a")).length, 2);
await assert.rejects(box.files.read("missing"), FileNotFoundError);
assert.equal(await box.files.exists("missing"), false);

let screen = "";
const onData = (bytes) => {
  screen += Buffer.from(bytes);
};
const terminal = await box.pty.create({ rows: 10, cols: 90, onData });
await box.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
await terminal.wait();
assert.match(screen, /10 90/);

const cat = await box.commands.run("cat", { background: true, stdin: true });
await cat.disconnect();
await box.pause();
const [listed] = await Sandbox.list({ query: { metadata } }).nextItems();
assert.equal(listed.state, "paused");
const again = await (await Sandbox.connect(listed.sandboxId)).commands.connect(cat.pid);
await box.commands.sendStdin(cat.pid, "echoed");
await box.commands.closeStdin(cat.pid);
assert.equal((await again.wait()).stdout, "echoed");

const [fork] = await box.fork();
assert.equal(await fork.files.read("a/one"), "1");
await Promise.all([box.kill(), fork.kill()]);
assert.equal(await box.isRunning(), false);
console.log("done");
