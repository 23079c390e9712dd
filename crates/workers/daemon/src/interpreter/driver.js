// Runs each request in this one process. language.rs describes the descriptors.
// All is inside a function, so that the user's code can declare any name.
(() => {
  const fs = require("node:fs");
  const net = require("node:net");
  const util = require("node:util");
  const session = new (require("node:inspector").Session)();
  session.connect();
  const post = util.promisify(session.post.bind(session));
  const reply = (message) => fs.writeFileSync(4, `${JSON.stringify(message)}\n`);
  let interrupt = () => {};

  /** The inspector hands out references. This gets the value behind one. */
  async function valueOf({ objectId, value, unserializableValue }) {
    if (!objectId) return unserializableValue ? (0, eval)(unserializableValue) : value;
    const functionDeclaration = "function (value) { globalThis._ = value }";
    await post("Runtime.callFunctionOn", { objectId, functionDeclaration, arguments: [{ objectId }] });
    await post("Runtime.releaseObject", { objectId });
    return globalThis._;
  }

  /** A script cannot have `import` statements, so each becomes a call. */
  function withoutImports(code) {
    const statement = /^[ \t]*import\s+([\w$\s,{}*]+?)\s+from\s+(["'][^"'\n]+["']);?/gm;
    return code.replace(statement, (_, clause, name) => {
      const whole = clause.match(/^([\w$]+)/)?.[1];
      const all = clause.match(/\*\s*as\s+([\w$]+)/)?.[1];
      const some = clause.match(/\{[^}]*\}/)?.[0].replace(/\s+as\s+/g, ": ");
      const loaded = `require(${name})`;
      const bindings = [whole && `${whole} = ${loaded}.default ?? ${loaded}`, all && `${all} = ${loaded}`, some && `${some} = ${loaded}`];
      return `var ${bindings.filter(Boolean).join(", ")};`;
    });
  }

  async function evaluate(code) {
    // As in a console: `await` works at the top, and a name can be declared again.
    const { result, exceptionDetails } = await post("Runtime.evaluate", { expression: withoutImports(code), replMode: true });
    if (exceptionDetails) throw await valueOf(exceptionDetails.exception ?? result);
    const value = await valueOf(result);
    if (value === undefined) return;
    const line = { type: "result", is_main_result: true, text: typeof value === "string" ? value : util.inspect(value) };
    try {
      if (Array.isArray(value) || value?.constructor === Object) line.json = JSON.parse(JSON.stringify(value));
    } catch {
      // It has a circle, or a number that JSON lacks.
    }
    reply(line);
  }

  async function run({ code, variables }) {
    const earlier = Object.keys(variables).map((name) => [name, process.env[name]]);
    Object.assign(process.env, variables);
    try {
      await Promise.race([evaluate(code), new Promise((resolve) => (interrupt = resolve))]);
    } catch (error) {
      reply({ type: "error", name: error?.name ?? "Error", value: String(error?.message ?? error), traceback: String(error?.stack ?? "") });
    }
    for (const [name, value] of earlier) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
    fs.writeSync(4, "\n");
  }

  process.on("SIGINT", () => interrupt());
  process.on("uncaughtException", (error) => console.error(error));
  let received = "";
  new net.Socket({ fd: 3, writable: false }).setEncoding("utf8").on("data", (text) => {
    received += text;
    if (!text.endsWith("\0")) return;
    const request = JSON.parse(received.slice(0, -1));
    received = "";
    run(request);
  });
})();
