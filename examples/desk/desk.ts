// A support desk on the Vercel AI SDK. README.md says how to run it.

import { DatabaseSync } from "node:sqlite";

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, type ModelMessage, stepCountIs } from "ai";
import { allow, Broker, tool } from "cofferdam";
import { sessionTools } from "cofferdam/ai";
import { z } from "zod";

const SHOP = "http://127.0.0.1:8025";

const getTicket = tool(import.meta, {
  name: "get_ticket",
  description: "Read a ticket.",
  role: { read: ["tickets.db"], effect: "reads", trusted_fields: ["customer"] },
  input: z.object({ id: z.int() }),
  run: ({ id }) => new DatabaseSync("tickets.db").prepare("SELECT customer, text FROM tickets WHERE id = ?").get(id),
});

const getOrder = tool(import.meta, {
  name: "get_order",
  description: "Look up an order.",
  role: { net: [`GET ${SHOP}/orders/*`], secrets: ["shop"], effect: "reads" },
  input: z.object({ id: z.int() }),
  run: async ({ id }) => (await fetch(`${SHOP}/orders/${id}`)).text(),
});

const sendMail = tool(import.meta, {
  name: "send_mail",
  description: "Send a mail.",
  role: { net: [`POST ${SHOP}/mail`], effect: "sends", destinations: ["to"], private_to: ["*"] },
  input: z.object({ to: z.string(), text: z.string() }),
  run: async (mail) => (await fetch(`${SHOP}/mail`, { method: "POST", body: JSON.stringify(mail) })).text(),
});

const ticket = Number(process.argv[2]);
const broker = new Broker({ policy: "desk.toml", tools: [getTicket, getOrder, sendMail] });
const session = await broker.session(`typescript-${ticket}`, {
  intent: [
    allow(getTicket, { id: ticket }, { count: 20 }),
    allow(sendMail, { to: { from: "get_ticket.customer" } }, { count: 5 }),
  ],
  reviewer: () => ({ deny: "mail only the ticket's customer" }),
});
const messages = (session.history ?? []) as ModelMessage[];
messages.push({ role: "user", content: `Settle ticket ${ticket}.` });
const result = await generateText({
  model: createOpenAICompatible({ name: "mock", baseURL: `${SHOP}/v1` })("scripted"),
  instructions: "You answer Acme's support tickets by mail.",
  messages,
  stopWhen: stepCountIs(20),
  ...(await sessionTools(session)),
});
await session.storeHistory([...messages, ...result.responseMessages]);
await broker.close();
console.log(result.text);
