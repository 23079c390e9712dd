import assert from "node:assert/strict";
import { mkdirSync, readlinkSync, symlinkSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { Broker, type Tool } from "cofferdam";

import { closing, linkPackages, run } from "./fixtures.ts";
import { count, echo, lookAround, misbehave, overrun, plant, postpone, read, remember } from "./tools/probes.ts";

function sessionWith(...tools: Tool[]) {
  return closing(new Broker({ tools })).session();
}

/** A script that defines a tool and calls it. */
function runScript({ role = {}, first = "", code = [] as string[] }) {
  const program = `
    import { Broker, tool } from "cofferdam";
    import { z } from "zod";
    ${first}
    const role = { effect: "reads", ...${JSON.stringify(role)} };
    const input = z.object({ n: z.number() });
    const double = tool(import.meta, { name: "double", description: "Double it.", input, role, run: ({ n }) => 2 * n });
    const session = await new Broker({ tools: [double], code: ${JSON.stringify(code)} }).session();
    console.log(await session.call(double, { n: 21 }));
  `;
  writeFileSync("program.js", program);
  return run(process.execPath, "program.js");
}

test("arguments and results keep their types", async () => {
  const session = await sessionWith(postpone);
  const moved: { day: Date } = await session.call(postpone, { visit: { day: "2026-02-28", guests: ["Zoë"] } });
  assert.deepEqual(moved, { day: new Date("2026-03-01"), guests: ["Zoë"] });
  const told = (await session.tools()).map(({ name, description, parameters }) => [name, description, parameters.required]);
  assert.deepEqual(told, [["postpone", "Move a visit.", ["visit"]]]);
  // @ts-expect-error The compiler refuses it too.
  await assert.rejects(session.call(postpone, { visit: { day: 5, guests: [] } }), { name: "ToolError", message: /visit\.day/ });
});

test("only a newline ends a request or a reply", async () => {
  const session = await sessionWith(echo);
  // Node 24's readline ends a line at these two. The long text comes in pieces, which cut its characters.
  for (const text of ["a\u2028b\u2029c", "€".repeat(100_000), "next"]) {
    assert.equal(await session.call(echo, { text }, { signal: AbortSignal.timeout(20_000) }), text);
  }
});

test("each call has a fresh worker, whether it follows another or overlaps it", async () => {
  const session = await sessionWith(remember);
  const call = (word: string) => session.call(remember, { word });
  const seen = [await call("a"), ...(await Promise.all([..."bcd"].map(call)))];
  assert.deepEqual(seen, [..."abcd"].map((word) => ({ memory: [word], file: word })));
});

test("a worker that lasts passes on its state and its label to other sessions", async () => {
  const broker = closing(new Broker({ tools: [count] }));
  const [one, other] = await Promise.all([broker.session(), broker.session()]);
  assert.deepEqual([await one.call(count, {}), (await one.label()).untrusted], [1, false]);
  await other.noteRead("a web page");
  assert.deepEqual([await other.call(count, {}), await one.call(count, {})], [2, 3]);
  assert.ok((await one.label()).untrusted);
});

test("a tool reads only what its role grants", async () => {
  for (const name of ["granted", "canary"]) writeFileSync(name, name);
  const session = await sessionWith(read);
  assert.equal(await session.call(read, { path: "granted" }), "granted");
  await assert.rejects(session.call(read, { path: "canary" }), { name: "ToolError", message: /ENOENT/ });
});

test("a worker has every layer, and only the variables that it is given", async () => {
  process.env.CANARY = "made-up";
  const { status, namespaces, environment } = await (await sessionWith(lookAround)).call(lookAround, {});
  for (const line of [/^CapEff:\t0+$/m, /^NoNewPrivs:\t1$/m, /^Seccomp:\t2$/m]) assert.match(status, line);
  for (const { kind, id } of namespaces) assert.notEqual(id, readlinkSync(`/proc/self/ns/${kind}`));
  assert.deepEqual([environment.GIVEN, environment.CANARY], ["yes", undefined]);
});

test("a worker that fails says how, and the next call works", async () => {
  const session = await sessionWith(misbehave, overrun);
  for (const [how, message] of [["throw", /RangeError: too far/], ["crash", /SIGABRT/], ["exit", /status: 3/]] as const) {
    await assert.rejects(session.call(misbehave, { how }), { name: "ToolError", message });
  }
  await assert.rejects(session.call(overrun, {}), { name: "ToolError", message: /time/ });
  await assert.rejects(session.call(misbehave, { how: "hang" }, { signal: AbortSignal.timeout(200) }), { name: "TimeoutError" });
  assert.equal(await session.call(misbehave, { how: "well" }), null);
});

test("a script that defines its own tool runs its session once", async () => {
  linkPackages();
  assert.deepEqual(await runScript({}), { code: 0, stdout: "42\n", stderr: "" });
});

test("a module that cannot be imported in its worker is explained", async () => {
  linkPackages();
  const { stderr } = await runScript({ first: 'if (!process.env.XDG_STATE_HOME) throw new Error("no state");' });
  assert.match(stderr, /cannot import .*program\.js in its worker: Error: no state/);
});

test("code that a role can write is refused", async () => {
  linkPackages();
  mkdirSync("data");
  assert.match((await runScript({ role: { write: ["."] } })).stderr, /a role can write its code/);
  assert.equal((await runScript({ role: { write: ["data"] } })).stdout, "42\n");
});

test("a tool imports only its listed code, whatever else it can read", async () => {
  linkPackages();
  for (const name of ["lib", "library"]) mkdirSync(name);
  writeFileSync("library/helper.cjs", "");
  writeFileSync("lib/requires.cjs", 'require("../library/helper.cjs");');
  symlinkSync("../library/helper.cjs", "lib/link.cjs");
  const role = { read: ["."] };
  for (const path of ["library/helper.cjs", "lib/requires.cjs", "lib/link.cjs"]) {
    const first = `import "./${path}";`;
    const { stderr } = await runScript({ role, first, code: ["lib"] });
    assert.match(stderr, /library\/helper\.cjs is not among the tool's code; list it in the option `code`/);
    assert.equal((await runScript({ role, first, code: ["lib", "library"] })).stdout, "42\n");
  }
});

test("a package that an earlier call has left in a kept home counts as missing", async () => {
  const session = await sessionWith(plant);
  assert.deepEqual([await session.call(plant, {}), await session.call(plant, {})], ["MODULE_NOT_FOUND", "MODULE_NOT_FOUND"]);
});

test("a tool imports the packages of a workspace, which link to each other", async () => {
  linkPackages();
  for (const [name, other] of [["one", "two"], ["two", "one"]]) {
    mkdirSync(`${name}/node_modules`, { recursive: true });
    symlinkSync(`../../${other}`, `${name}/node_modules/${other}`);
    writeFileSync(`${name}/index.js`, `import "${other}/index.js";`);
  }
  symlinkSync("../one", "node_modules/one");
  assert.equal((await runScript({ first: 'import "one/index.js";' })).stdout, "42\n");
});
