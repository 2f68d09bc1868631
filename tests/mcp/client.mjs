// The official client, on the server that the arguments start. Each line of input is a call, or
// cancels the latest. Each line of output is a result, but for the first: what the server has.
import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
const { tools } = await client.listTools();
console.log(JSON.stringify({ tools, instructions: client.getInstructions() }));

let latest = new AbortController();
for await (const line of createInterface({ input: process.stdin })) {
  const { cancel, ...call } = JSON.parse(line);
  if (cancel) {
    latest.abort();
    continue;
  }
  latest = new AbortController();
  client
    .callTool(call, { signal: latest.signal, timeout: 120_000 })
    .catch((error) => ({ thrown: String(error) }))
    .then((result) => console.log(JSON.stringify(result)));
}
await client.close();
