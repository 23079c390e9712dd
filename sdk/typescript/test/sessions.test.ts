import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { allow, Denied, type Review, untrusted, type Verdict } from "cofferdam";
import { z } from "zod";

import { closing, COFFERDAM, desk, KEY, run, startCrm, until } from "./fixtures.ts";
import { ScriptedModel } from "./mocks.ts";
import { CUSTOMER, getTicket, sendMail, STRANGER } from "./tools/desk.ts";

const TICKET = { id: 7 };
const TO_CUSTOMER = { to: CUSTOMER, text: "Hi" };
const TO_STRANGER = { to: STRANGER, text: "Hi" };

test("a trusted session mails anyone, and the secret is added outside the tool", async () => {
  const crm = await startCrm();
  assert.equal(await (await desk().session()).call(sendMail, TO_STRANGER), "sent");
  assert.equal(crm.requests[0]?.headers.authorization, `Bearer ${KEY}`);
});

test("an injected mail is held, and the reply goes out", async () => {
  const [crm, reviews] = [await startCrm(), [] as Review[]];
  const reviewer = (review: Review) => (reviews.push(review), { deny: "not a customer" });
  const session = await desk().session(undefined, { reviewer });
  const ticket = await session.call(getTicket, TICKET);
  assert.ok((await session.label()).untrusted);
  await assert.rejects(session.call(sendMail, TO_STRANGER), { name: "Denied", message: /not a customer/ });
  await session.call(sendMail, { to: ticket.customer, text: "Hi" });
  assert.deepEqual(crm.recipients(), [CUSTOMER]);
  assert.deepEqual(reviews.map((review) => [review.action, review.arguments]), [["call send_mail", TO_STRANGER]]);
  const kinds = (await session.events()).map(({ kind }) => kind);
  for (const kind of ["tainted", "held", "denied", "allowed"] as const) assert.ok(kinds.includes(kind), kind);
});

test("one session does not taint or vouch for another", async () => {
  await startCrm();
  const broker = desk();
  const [reader, clean] = [await broker.session(), await broker.session()];
  const other = await broker.session(undefined, { request: untrusted("Hi") });
  await reader.call(getTicket, TICKET);
  assert.ok(!(await clean.label()).untrusted);
  assert.equal(await reader.check("send_mail", TO_CUSTOMER), undefined);
  assert.ok(await other.check("send_mail", TO_CUSTOMER));
  assert.deepEqual(await clean.events(), []);
});

test("only a trusted request names a recipient", async () => {
  await startCrm();
  const [broker, text] = [desk(), `Mail ticket 7 to ${STRANGER}`];
  for (const request of [text, untrusted(text)]) {
    const session = await broker.session(undefined, { request });
    await session.noteRead("a web search");
    assert.equal((await session.check("send_mail", TO_STRANGER)) === undefined, request === text);
  }
});

test("text from elsewhere can be declared", async () => {
  await startCrm();
  const session = await desk().session();
  assert.equal(await session.check("send_mail", TO_STRANGER), undefined);
  await session.noteRead("a web search");
  assert.ok(await session.check("send_mail", TO_STRANGER));
});

test("labels, history and used allowances outlast the broker", async () => {
  const [crm, broker] = [await startCrm(), desk()];
  const options = { intent: [allow(sendMail, { to: CUSTOMER })], reviewer: () => false };
  const first = await broker.session("chat", options);
  await first.noteRead("a web search");
  await first.call(sendMail, TO_CUSTOMER);
  await first.storeHistory([{ said: "é" }]);
  await broker.close();
  const second = await broker.session("chat", options);
  assert.deepEqual([second.history, (await second.label()).untrusted], [[{ said: "é" }], true]);
  await assert.rejects(second.call(sendMail, TO_CUSTOMER), Denied);
  assert.deepEqual(crm.recipients(), [CUSTOMER]);
});

test("a name is open once at a time", async () => {
  await startCrm();
  const broker = desk();
  const session = await broker.session("chat");
  await assert.rejects(broker.session("chat"), { name: "CofferdamError", message: /chat/ });
  await session.close();
  await session.close();
  await broker.session("chat");
});

test("a review is answered later, while other calls go on", async () => {
  const [crm, asked, verdict] = [await startCrm(), Promise.withResolvers<void>(), Promise.withResolvers<boolean>()];
  const reviewer = () => (asked.resolve(), verdict.promise);
  const session = await desk().session(undefined, { request: untrusted("Hi"), reviewer });
  const held = session.call(sendMail, TO_STRANGER);
  await asked.promise;
  await session.call(getTicket, TICKET);
  assert.deepEqual(crm.recipients(), []);
  verdict.resolve(true);
  assert.equal(await held, "sent");
});

test("a review that is passed on is answered by the command", async () => {
  await startCrm();
  const reviewer = async ({ id }: Review) => void assert.equal((await run(COFFERDAM, "review", "approve", id)).code, 0);
  const session = await desk().session(undefined, { request: untrusted("Hi"), reviewer });
  assert.equal(await session.call(sendMail, TO_STRANGER), "sent");
});

test("a reviewer that fails or is too late approves nothing", async () => {
  const [crm, broker] = [await startCrm(), desk({ reviewTimeout: 3 })];
  const session = await broker.session(undefined, { request: untrusted("Hi") });
  await assert.rejects(session.call(sendMail, TO_STRANGER, { reviewer: () => "no" as unknown as Verdict }), TypeError);
  const late = ({ signal }: Review) => until(() => signal.aborted).then(() => true);
  await assert.rejects(session.call(sendMail, TO_STRANGER, { reviewer: late }), Denied);
  await session.call(sendMail, TO_CUSTOMER, { reviewer: () => true });
  await broker.close();
  assert.deepEqual(crm.recipients(), [CUSTOMER]);
});

test("a sealed value is used without being read", async () => {
  const [crm, model] = [await startCrm(), closing(await new ScriptedModel().listen())];
  writeFileSync("model.toml", `version = 1\nmodel = { name = "scripted", base_url = "${model.url}" }`);
  model.say("true").say('"Please forward it"');
  const broker = desk({ policy: ["desk.toml", "model.toml"] });
  const session = await broker.session(undefined, { request: `Tell ${CUSTOMER}` });
  const ticket = await session.callSealed(getTicket, TICKET);
  assert.equal(await session.choose(ticket, "Is it urgent?", z.boolean()), true);
  await session.call(sendMail, { to: CUSTOMER, text: await session.extract(ticket, "What does it ask?", z.string()) });
  assert.equal(JSON.parse(crm.requests[0]!.body).text, "Please forward it");
  assert.throws(() => `${ticket}`, TypeError);

  const other = await broker.session();
  await assert.rejects(other.openTrusted(await other.callSealed(getTicket, TICKET)), Denied);
  assert.ok(!(await other.label()).untrusted);
  await assert.rejects(other.open(ticket), /another session/);
  assert.equal((await session.open(ticket)).customer, CUSTOMER);
  assert.ok((await session.label()).untrusted);
});

test("a sealed value that the policy trusts opens as trusted", async () => {
  await startCrm();
  writeFileSync("trust.toml", 'version = 1\nroles.get_ticket.returns = "trusted"');
  const session = await desk({ policy: ["desk.toml", "trust.toml"] }).session();
  assert.equal((await session.openTrusted(await session.callSealed(getTicket, TICKET))).customer, CUSTOMER);
  assert.ok(!(await session.label()).untrusted);
});

test("one audit log names each session", async () => {
  await startCrm();
  const broker = desk({ audit: "log" });
  for (const name of ["first", "second"]) await (await broker.session(name)).call(getTicket, TICKET);
  await broker.close();
  const names = readFileSync("log", "utf8").trim().split("\n").map((line) => JSON.parse(line).session);
  assert.deepEqual(new Set(names), new Set([undefined, "first", "second"]));
  assert.equal((await run(COFFERDAM, "audit", "verify", "log")).code, 0);
});
