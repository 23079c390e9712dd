// Runs one JavaScript tool inside its worker. The executable holds this text, and gives it to Node.
// It imports the tool's module, and then serves calls on descriptor 3.

import { existsSync, realpathSync } from "node:fs";
import Module from "node:module";
import { Socket } from "node:net";
import { join } from "node:path";
import process from "node:process";
import { fileURLToPath, pathToFileURL } from "node:url";

const { code, file, name } = JSON.parse(process.argv[1]);
process.argv.splice(1);
const link = new Socket({ fd: 3 });
const send = (message) => link.write(`${JSON.stringify(message)}\n`);
const inWords = (error) => (error instanceof Error ? `${error.name}: ${error.message}` : String(error));
const log = (error) => process.stderr.write(`${error?.stack ?? error}\n`);

/** Only `code` is known to be out of every role's reach, and Node also looks elsewhere, such as in a home that is kept. */
function restrictImports() {
  const real = (path) => join(realpathSync.native(path), "/");
  const places = code.filter(existsSync).map(real);
  const isWithin = (path) => places.some((place) => path.startsWith(place));
  const isCode = (path) => existsSync(path) && isWithin(real(path));
  Module.registerHooks({
    resolve(specifier, context, next) {
      const found = next(specifier, context);
      const path = found.url.startsWith("file:") && fileURLToPath(found.url);
      if (path ? isCode(path) : Module.isBuiltin(found.url)) return found;
      const why = `${path || found.url} is not among the tool's code; list it in the option \`code\` of Broker, and let no role write it`;
      // As if it were missing, so that optional imports and `import.meta.resolve` still work.
      const kind = [...context.conditions].includes("require") ? "MODULE_NOT_FOUND" : "ERR_MODULE_NOT_FOUND";
      throw Object.assign(new Error(why), { code: kind, url: found.url });
    },
  });
}

/** Node's readline would also end a line at U+2028 and U+2029, which JSON leaves unescaped. */
async function* linesOf(stream) {
  let rest = "";
  for await (const text of stream.setEncoding("utf8")) {
    const lines = text.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    yield* lines;
  }
}

/** Returns the tool, or why it could not be loaded. */
async function load() {
  if (!Module.registerHooks) return `Node ${process.version} cannot restrict what a tool imports; use the latest Node 22, or 24 or later`;
  restrictImports();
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
for await (const line of linesOf(link)) {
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
