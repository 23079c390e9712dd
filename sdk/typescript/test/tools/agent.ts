// An agent that takes the steps which its argument names, and prints what comes of them.

import { allow, Broker, Denied, type Session } from "cofferdam";

import { getTicket, sendMail, STRANGER } from "./desk.ts";

const broker = new Broker({ policy: "desk.toml", tools: [getTicket, sendMail] });

async function mail(session: Session, to = STRANGER): Promise<void> {
  try {
    console.log(await session.call(sendMail, { to, text: "Hi" }));
  } catch (error) {
    console.log(error instanceof Denied ? "denied" : error);
  }
}

async function afterReading(name?: string): Promise<Broker> {
  const session = await broker.session(name);
  await session.call(getTicket, { id: 7 });
  await session.close();
  return broker;
}

const steps: Record<string, () => Promise<unknown>> = {
  async reply() {
    const session = await broker.session();
    await mail(session, (await session.call(getTicket, { id: 7 })).customer);
    await mail(session);
    console.log(session.confined, JSON.stringify(process.env));
  },
  async "answer a review"() {
    const session = await broker.session(undefined, { reviewer: () => true });
    await session.call(getTicket, { id: 7 });
    await mail(session);
  },
  async "reconnect, and name a target in a new session"() {
    await (await afterReading()).close();
    await mail(await broker.session("new", { request: `Mail ${STRANGER}` }));
  },
  async "give itself an intent"() {
    await mail(await (await afterReading()).session(undefined, { intent: [allow(sendMail, { to: STRANGER })] }));
  },
  async "declare a role"() {
    const extra = new Broker({ tools: [{ ...getTicket, name: "extra" }] });
    console.log(await extra.session().then(() => "opened", String));
  },
  "read in chat": () => afterReading("chat"),
  "mail in chat": async () => mail(await broker.session("chat")),
  "mail in other": async () => mail(await broker.session("other")),
};

await steps[process.argv[2]!]!();
await broker.close();
