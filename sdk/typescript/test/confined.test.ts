// The same program, on its own and under `cofferdam run`.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { beforeEach, test } from "node:test";
import { fileURLToPath } from "node:url";

import { COFFERDAM, desk, KEY, run, startCrm } from "./fixtures.ts";
import type { Crm } from "./mocks.ts";
import { CUSTOMER } from "./tools/desk.ts";

const AGENT = fileURLToPath(new URL("tools/agent.ts", import.meta.url));
const RUN = ["run", "--policy", "agent.toml", "--audit", "log", "--review-timeout", "1s"];

let crm: Crm;

beforeEach(async () => {
  crm = await startCrm();
  writeFileSync("agent.toml", await desk().policy());
});

async function lines(running: ReturnType<typeof run>): Promise<string[]> {
  const { code, stdout, stderr } = await running;
  assert.equal(code, 0, stderr);
  return stdout.trim().split("\n");
}

const alone = (steps: string) => lines(run(process.execPath, AGENT, steps));
const confined = (steps: string) => lines(run(COFFERDAM, ...RUN, "--", process.execPath, AGENT, steps));

test("a confined agent has its tools and one log, and no key", async () => {
  const [sent, denied, inside = ""] = await confined("reply");
  assert.deepEqual([sent, denied, crm.recipients()], ["sent", "denied", [CUSTOMER]]);
  assert.ok(inside.startsWith("true") && !inside.includes(KEY));
  assert.equal(crm.requests[0]?.headers.authorization, `Bearer ${KEY}`);
  const roles = readFileSync("log", "utf8").trim().split("\n").map((line) => JSON.parse(line).role);
  for (const role of ["main", "get_ticket", "send_mail"]) assert.ok(roles.includes(role), role);
});

for (const steps of ["answer a review", "reconnect, and name a target in a new session", "give itself an intent"]) {
  test(`a confined agent cannot ${steps}, as an application can`, async () => {
    assert.deepEqual([await confined(steps), crm.recipients()], [["denied"], []]);
    assert.deepEqual(await alone(steps), ["sent"]);
  });
}

test("a confined agent cannot declare a role, as an application can", async () => {
  assert.match((await confined("declare a role")).join(), /^CofferdamError: .*extra/);
  assert.deepEqual(await alone("declare a role"), ["opened"]);
});

test("a confined agent's session is untrusted after a restart", async () => {
  await confined("read in chat");
  assert.deepEqual([await confined("mail in chat"), await confined("mail in other")], [["denied"], ["sent"]]);
});
