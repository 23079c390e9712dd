// Importing this gives each test a project, a home and a state directory of its own.

import assert from "node:assert/strict";
import { execFile, spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach } from "node:test";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { Broker, type BrokerOptions, Sandbox, type SandboxOptions } from "cofferdam";

import { Crm } from "./mocks.ts";
import { getTicket, sendMail } from "./tools/desk.ts";

export const COFFERDAM = process.env.COFFERDAM || "cofferdam";
export const KEY = "made-up-key-of-the-crm";

const opened: { close(): unknown }[] = [];
let top: string;

beforeEach(() => {
  top = realpathSync(mkdtempSync(join(tmpdir(), "cofferdam-test-")));
  for (const name of ["home", "project"]) mkdirSync(join(top, name));
  Object.assign(process.env, { HOME: join(top, "home"), XDG_STATE_HOME: join(top, "state") });
  process.chdir(join(top, "project"));
});

afterEach(async () => {
  for (const each of opened.splice(0).reverse()) await each.close();
  process.chdir(tmpdir());
  rmSync(top, { recursive: true });
});

/** Closes it after the test. */
export function closing<Each extends { close(): unknown }>(each: Each): Each {
  opened.push(each);
  return each;
}

export async function startSandbox(options?: SandboxOptions): Promise<Sandbox> {
  return closing(await Sandbox.start(options));
}

/** The server that `send_mail` posts to. `desk.toml` grants it, and has its key. */
export async function startCrm(): Promise<Crm> {
  const crm = closing(await new Crm().listen());
  process.env.CRM_KEY = KEY;
  const policy = `
    version = 1
    secrets.crm = { from = { env = "CRM_KEY" }, origin = "${crm.url}" }
    roles.send_mail = { net = ["POST ${crm.url}/mail"], env = ["CRM=${crm.url}"] }
  `;
  writeFileSync("desk.toml", policy);
  return crm;
}

export function desk(options?: BrokerOptions): Broker {
  return closing(new Broker({ policy: "desk.toml", tools: [getTicket, sendMail], ...options }));
}

/** Lets a program in the project import this package and Zod, as `npm link` would. */
export function linkPackages(): void {
  mkdirSync("node_modules");
  for (const [name, path] of Object.entries({ cofferdam: "..", zod: "../node_modules/zod" })) {
    symlinkSync(fileURLToPath(new URL(path, import.meta.url)), `node_modules/${name}`);
  }
  writeFileSync("package.json", '{ "type": "module" }');
}

/** It does not block, so that the mocks can answer. */
export function run(program: string, ...words: string[]): Promise<{ code: unknown; stdout: string; stderr: string }> {
  return new Promise((resolve) => {
    execFile(program, words, (error, stdout, stderr) => resolve({ code: error?.signal ?? error?.code ?? 0, stdout, stderr })).stdin!.end();
  });
}

export function isRunning(marker: string): boolean {
  return spawnSync("pgrep", ["-f", marker]).status === 0;
}

export async function until(condition: () => boolean): Promise<void> {
  for (const deadline = Date.now() + 20_000; !condition(); await setTimeout(50)) {
    assert.ok(Date.now() < deadline, `still false: ${condition}`);
  }
}
