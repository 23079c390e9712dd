// Importing this starts a real server in a home of its own, and points the SDKs at it.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import { createInterface } from "node:readline";
import { after, afterEach } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Sandbox } from "e2b";

const KEY = `e2b_${"5d".repeat(20)}`;
const DEADLINE_MILLISECONDS = 60_000;

// Node's own list leaves out those that are down.
const interfaces = fs.readFileSync("/proc/self/net/dev", "utf8").match(/\S+(?=:)/g);
assert.deepEqual(interfaces, ["lo"], "an SDK could reach its maker from here; use .ci/sdk");

export const home = fs.mkdtempSync(`${os.tmpdir()}/`);
// It must not outlive a suite that is ended for hanging.
const server = spawn("setpriv", ["--pdeathsig=KILL", process.env.COFFERDAM_TEST_BINARY, "serve", "--listen=127.0.0.1:0"], {
  cwd: home,
  env: { HOME: home, PATH: process.env.PATH, COFFERDAM_API_KEY: KEY },
  stdio: ["ignore", "pipe", fs.openSync(`${home}/log`, "w")],
});
const ended = once(server, "exit");
const log = () => fs.readFileSync(`${home}/log`, "utf8");
const { value: announced } = await createInterface(server.stdout)[Symbol.asyncIterator]().next();
assert.ok(announced?.startsWith("export E2B_"), log());

export const url = announced.split("=")[1];
for (const name of Object.keys(process.env).filter((name) => name.startsWith("E2B_"))) delete process.env[name];
Object.assign(process.env, { E2B_API_KEY: KEY, E2B_API_URL: url, E2B_SANDBOX_URL: url });

afterEach(async () => {
  for (const { sandboxId } of await Sandbox.list().nextItems()) await Sandbox.kill(sandboxId);
});

after(async () => {
  server.kill();
  assert.deepEqual(await ended, [0, null], log());
  // An overlay leaves directories that even their owner cannot list.
  execFileSync("chmod", ["--recursive", "u+rwX", home]);
  fs.rmSync(home, { recursive: true });
});

/** Returns once `check` gives something true. */
export async function eventually(check) {
  const deadline = Date.now() + DEADLINE_MILLISECONDS;
  while (!(await check())) {
    assert.ok(Date.now() < deadline, `this has not come true: ${check}`);
    await setTimeout(50);
  }
}

export async function output(sandbox, command, options) {
  return (await sandbox.commands.run(command, options)).stdout;
}
