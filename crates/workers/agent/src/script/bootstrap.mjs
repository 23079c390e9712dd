// Runs one JavaScript tool inside its worker. The executable holds this text, and gives it to Node.
// It imports the tool's module, and then serves calls on descriptor 3.

import { Socket } from "node:net";
import process from "node:process";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const { file, name } = JSON.parse(process.argv[1]);
process.argv.splice(1);
const link = new Socket({ fd: 3 });
const send = (message) => link.write(`${JSON.stringify(message)}\n`);
const inWords = (error) => (error instanceof Error ? `${error.name}: ${error.message}` : String(error));
const log = (error) => process.stderr.write(`${error?.stack ?? error}\n`);

/** Returns the tool, or why it could not be loaded. */
async function load() {
  const tools = new Map();
  // The SDK looks for these. It calls `stop` when the module goes on to open a session.
  const stopped = new Promise((stop) => (globalThis[Symbol.for("cofferdam.worker")] = { tools, stop }));
  try {
    await Promise.race([import(pathToFileURL(file)), stopped]);
  } catch (error) {
    log(error);
    return `cannot import ${file} in its worker: ${inWords(error)}\n  keep what only the agent needs in another module`;
  }
  return tools.get(name) ?? `${file} defines no tool "${name}" when it is imported`;
}

const tool = await load();
send(typeof tool === "string" ? { error: tool } : { result: null });
for await (const line of createInterface({ input: link })) {
  try {
    const request = JSON.parse(line);
    const result = "arguments" in request ? await tool.call(request.arguments) : tool.describe();
    send({ result: result ?? null });
  } catch (error) {
    if (!error?.isForTheCaller) log(error);
    send({ error: error?.isForTheCaller ? error.message : inWords(error) });
  }
}
process.exit();
