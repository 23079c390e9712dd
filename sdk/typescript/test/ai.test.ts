import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { beforeEach, test } from "node:test";

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, isStepCount, type ModelMessage, simulateReadableStream, streamText, tool } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { allow, Denied, type Session, untrusted } from "cofferdam";
import { sandboxSession, sessionTools } from "cofferdam/ai";
import { z } from "zod";

import { closing, desk, isRunning, startCrm, startSandbox, until } from "./fixtures.ts";
import { type Crm, ScriptedModel } from "./mocks.ts";
import { CUSTOMER, STRANGER } from "./tools/desk.ts";

const TO_STRANGER = { to: STRANGER, text: "Hi" };
const UNTRUSTED = { request: untrusted("Hi") };

let crm: Crm;
let script: ScriptedModel;
let messages: ModelMessage[];

beforeEach(async () => {
  [crm, script] = [await startCrm(), closing(await new ScriptedModel().listen())];
  messages = [{ role: "user", content: "Settle ticket 7" }];
});

function settings() {
  const model = createOpenAICompatible({ name: "scripted", baseURL: script.url })("scripted");
  return { model, messages, stopWhen: isStepCount(10), maxRetries: 0 };
}

/** Goes on with `messages`, which it keeps as JSON would, and returns the requests for approval. */
async function converse(session: Session, generate: typeof generateText | typeof streamText = generateText) {
  const result = await generate({ ...settings(), ...(await sessionTools(session)) });
  messages = JSON.parse(JSON.stringify([...messages, ...(await result.responseMessages)]));
  return (await result.content).filter((part) => part.type === "tool-approval-request");
}

function answer(requests: { approvalId: string }[], approved: boolean): void {
  assert.equal(requests.length, 1);
  messages.push({ role: "tool", content: [{ type: "tool-approval-response", approvalId: requests[0]!.approvalId, approved }] });
}

for (const generate of [generateText, streamText]) {
  test(`under ${generate.name}, a held call is a request for approval, and is made once approved in a new broker`, async () => {
    script.call("get_ticket", { id: 7 }).call("send_mail", { to: CUSTOMER, text: "Hi" }).call("send_mail", TO_STRANGER).say("Done");
    const first = desk();
    const requests = await converse(await first.session("chat"), generate);
    assert.deepEqual([requests.map(({ toolCall }) => toolCall.input), crm.recipients()], [[TO_STRANGER], [CUSTOMER]]);
    assert.match(requests[0]?.reason ?? "", /untrusted content could have chosen its destination/);
    await first.close();
    answer(requests, true);
    assert.deepEqual(await converse(await desk().session("chat"), generate), []);
    assert.deepEqual([crm.recipients(), script.results().at(-1)], [[CUSTOMER, STRANGER], "sent"]);
  });
}

test("a call that the application refuses is not made", async () => {
  script.call("send_mail", TO_STRANGER).say("Done");
  const session = await desk().session(undefined, UNTRUSTED);
  answer(await converse(session), false);
  await converse(session);
  assert.deepEqual(crm.recipients(), []);
  assert.match(script.results().join(), /denied/);
});

test("an approval covers one call, even if the model uses its id again", async () => {
  script.call("send_mail", TO_STRANGER, "same").call("send_mail", TO_STRANGER, "same").say("Done");
  const session = await desk().session(undefined, UNTRUSTED);
  answer(await converse(session), true);
  // Without `toolApproval`, the second call gets as far as its review.
  await generateText({ ...settings(), tools: (await sessionTools(session)).tools });
  assert.deepEqual(crm.recipients(), [STRANGER]);
  assert.match(script.results().at(-1)!, /make the same call again/);
});

test("an approval does not pass to another call of the same reply that has its id", async () => {
  // The provider for OpenAI's API would give each an id of its own.
  const calls = [TO_STRANGER, { to: CUSTOMER, text: "Hi" }].map((input) => {
    return { type: "tool-call", toolCallId: "same", toolName: "send_mail", input: JSON.stringify(input) } as const;
  });
  const finish = { type: "finish", finishReason: { unified: "tool-calls" }, usage: { inputTokens: {}, outputTokens: {} } } as never;
  const model = new MockLanguageModelV3({ doStream: { stream: simulateReadableStream({ chunks: [...calls, finish] }) } });
  // The second is allowed once, so only the first is asked about. On resuming, the SDK makes the second again.
  const session = await desk().session(undefined, { ...UNTRUSTED, intent: [allow("send_mail", { to: CUSTOMER })] });
  const result = streamText({ model, messages, ...(await sessionTools(session)) });
  messages.push(...(await result.responseMessages));
  answer((await result.content).filter((part) => part.type === "tool-approval-request"), true);
  script.say("Done");
  await converse(session, streamText);
  assert.deepEqual(crm.recipients(), [CUSTOMER]);
});

test("an approval does not pass to a call of a later reply that has its id", async () => {
  script.call("send_mail", { to: CUSTOMER, text: "Hi" }, "same").say("Done");
  const session = await desk().session(undefined, UNTRUSTED);
  const requests = await converse(session);
  messages.push({ role: "assistant", content: [{ type: "tool-call", toolCallId: "same", toolName: "send_mail", input: TO_STRANGER }] });
  answer(requests, true);
  await converse(session);
  assert.deepEqual(crm.recipients(), []);
});

test("an id that an earlier reply has used can still be approved", async () => {
  script.call("get_ticket", { id: 7 }, "same").call("send_mail", TO_STRANGER, "same").say("Done");
  const session = await desk().session();
  answer(await converse(session), true);
  await converse(session);
  assert.deepEqual(crm.recipients(), [STRANGER]);
});

test("a call that comes to need approval after its check is denied, and asks when it is made again", async () => {
  script.call("send_mail", TO_STRANGER).call("send_mail", TO_STRANGER);
  const session = await desk().session();
  const onToolExecutionStart = async () => void (await session.noteRead("a web search"));
  const { content } = await generateText({ ...settings(), ...(await sessionTools(session)), onToolExecutionStart });
  assert.deepEqual(crm.recipients(), []);
  assert.match(script.results().join(), /make the same call again/);
  assert.ok(content.some(({ type }) => type === "tool-approval-request"));
});

test("approving a call does not answer a review of a request that it makes", async () => {
  writeFileSync("ask.toml", `version = 1\nroles.send_mail.ask = ["POST ${crm.url}/mail"]`);
  script.call("send_mail", TO_STRANGER).say("Done");
  const session = await desk({ policy: ["desk.toml", "ask.toml"], reviewTimeout: 3 }).session(undefined, UNTRUSTED);
  answer(await converse(session), true);
  await converse(session);
  assert.deepEqual(crm.recipients(), []);
  assert.match(script.results().join(), /status 403\n.*POST/s);
  assert.equal((await session.callByName("send_mail", TO_STRANGER, { reviewer: () => true })).value, "sent");
});

test("a session's own reviewer is asked instead, and denials and failures reach the model as text", async () => {
  script.call("get_ticket", { id: 8 }).call("get_ticket", { id: "7" }).call("send_mail", TO_STRANGER).say("Done");
  const session = await desk().session(undefined, { ...UNTRUSTED, reviewer: () => ({ deny: "not a customer" }) });
  assert.deepEqual(await converse(session), []);
  assert.match(script.results().join("|"), /there is no ticket 8.*\|.*not valid: id.*\|.*not a customer/s);
  assert.deepEqual(crm.recipients(), []);
});

test("arguments that are not an object are an error for the model, and the run goes on", async () => {
  script.call("send_mail", [STRANGER]).say("Done");
  await converse(await desk().session());
  assert.match(script.results().join(), /Error/);
});

test("a tool of the SDK runs its commands in the sandbox, and the model is told what was denied", async () => {
  const sandbox = sandboxSession(await startSandbox({ net: [`GET ${crm.url}/open`] }));
  const shell = tool({
    inputSchema: z.object({ command: z.string() }),
    execute: ({ command }, { experimental_sandbox }) => experimental_sandbox!.run({ command }),
  });
  script.call("shell", { command: `curl -fs ${crm.url}/open` }).call("shell", { command: `curl -fs ${crm.url}/shut` }).say("Done");
  await generateText({ ...settings(), tools: { shell }, experimental_sandbox: sandbox });
  assert.deepEqual(script.results().map((result) => JSON.parse(result)), [
    { exitCode: 0, stdout: '{"ok": true}', stderr: "" },
    { exitCode: 22, stdout: "", stderr: `cofferdam: denied: GET ${crm.url}/shut\n` },
  ]);
});

test("the sandbox's files behave as the SDK describes", async () => {
  const sandbox = sandboxSession(await startSandbox({ write: ["."] }));
  await sandbox.writeFile({ path: "a/lines", content: new Blob(["1\n2\n3\n"]).stream() });
  await sandbox.writeTextFile({ path: "a/latin", content: "é", encoding: "latin1" });
  await sandbox.run({ command: "ln -s . link; ln -s absent dangling", workingDirectory: "a" });
  assert.equal(await text((await sandbox.readFile({ path: "a/lines" }))!), "1\n2\n3\n");
  assert.equal(await sandbox.readTextFile({ path: "a/lines", startLine: 2, endLine: 3 }), "2\n3");
  assert.equal(await sandbox.readTextFile({ path: "a/latin", encoding: "latin1" }), "é");
  assert.deepEqual(await sandbox.stat({ path: "a/latin" }), { type: "file", size: 1 });
  assert.deepEqual((await sandbox.listDirectory({ path: "a" }))?.map(({ type }) => type), ["symlink", "file", "file", "symlink"]);
  for (const method of ["readFile", "readTextFile", "stat", "listDirectory"] as const) {
    assert.equal(await sandbox[method]({ path: "absent" }), null);
  }
  await assert.rejects(async () => sandbox.deleteFile({ path: "a" }), { code: "EISDIR" });
  for (const path of ["a/link", "a/dangling", "a/lines"]) {
    assert.deepEqual([await sandbox.deleteFile({ path }), await sandbox.deleteFile({ path })], [true, false]);
  }
  writeFileSync("../canary", "secret");
  await assert.rejects(async () => sandbox.readTextFile({ path: "../canary" }), Denied);
});

test("the sandbox's processes stream, take input, and end when they are aborted", async () => {
  const sandbox = sandboxSession(await startSandbox());
  const cat = await sandbox.spawn({ command: "cat; echo $WORD >&2; exit 3", env: { WORD: "oh" }, stdin: true });
  await new Blob(["é"]).stream().pipeTo(cat.stdin);
  assert.deepEqual([await cat.wait(), await text(cat.stdout), await text(cat.stderr)], [{ exitCode: 3 }, "é", "oh\n"]);
  await cat.kill();

  const unread = await sandbox.spawn({ command: "cat; seq 100000" });
  await unread.stdout.cancel();
  assert.deepEqual([await unread.wait(), "stdin" in unread], [{ exitCode: 0 }, false]);

  const aborter = new AbortController();
  const sleeping = await sandbox.spawn({ command: "sleep 5772", abortSignal: aborter.signal });
  await until(() => isRunning("^sleep 5772"));
  aborter.abort();
  await assert.rejects(async () => sleeping.wait(), { name: "AbortError" });
  await until(() => !isRunning("^sleep 5772"));
});
