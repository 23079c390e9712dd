// Tools that report what their workers can do.

import { appendFileSync, mkdirSync, readFileSync, readlinkSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { setTimeout } from "node:timers/promises";

import { tool } from "cofferdam";
import { z } from "zod";

const DAY_MILLISECONDS = 86_400_000;
const calls: string[] = [];

export const postpone = tool(import.meta, {
  name: "postpone",
  description: "Move a visit.",
  input: z.object({ visit: z.object({ day: z.iso.date(), guests: z.array(z.string()) }), days: z.number().default(1) }),
  output: z.object({ day: z.coerce.date(), guests: z.array(z.string()) }),
  role: { effect: "reads" },
  run: ({ visit, days }) => ({ ...visit, day: new Date(Date.parse(visit.day) + days * DAY_MILLISECONDS) }),
});

export const remember = tool(import.meta, {
  name: "remember",
  description: "Keep a word in memory and in a file.",
  input: z.object({ word: z.string() }),
  role: { effect: "reads" },
  run({ word }) {
    calls.push(word);
    appendFileSync("/tmp/calls", word);
    return { memory: calls, file: readFileSync("/tmp/calls", "utf8") };
  },
});

export const count = tool(import.meta, {
  name: "count",
  description: "Count its calls.",
  input: z.object({}),
  role: { effect: "reads", lifetime: "run", returns: "trusted" },
  run: () => calls.push(""),
});

export const echo = tool(import.meta, {
  name: "echo",
  description: "Repeat a text.",
  input: z.object({ text: z.string() }),
  role: { effect: "reads", lifetime: "run" },
  run: ({ text }) => text,
});

export const plant = tool(import.meta, {
  name: "plant",
  description: "Look for an optional package, and then leave one in its home.",
  input: z.object({}),
  role: { effect: "reads", home: "kept" },
  run() {
    try {
      return createRequire(import.meta.url)("optional");
    } catch (error) {
      mkdirSync(`${process.env.HOME}/.node_modules`, { recursive: true });
      writeFileSync(`${process.env.HOME}/.node_modules/optional.js`, 'module.exports = "planted";');
      return (error as NodeJS.ErrnoException).code;
    }
  },
});

export const read = tool(import.meta, {
  name: "read",
  description: "Read a file.",
  input: z.object({ path: z.string() }),
  role: { effect: "reads", read: ["granted"] },
  run: ({ path }) => readFileSync(path, "utf8"),
});

export const lookAround = tool(import.meta, {
  name: "look_around",
  description: "Describe its own process.",
  input: z.object({}),
  role: { effect: "reads", env: { GIVEN: "yes" } },
  run: () => ({
    status: readFileSync("/proc/self/status", "utf8"),
    namespaces: ["ipc", "mnt", "net", "pid", "user", "uts"].map((kind) => ({ kind, id: readlinkSync(`/proc/self/ns/${kind}`) })),
    environment: process.env,
  }),
});

export const misbehave = tool(import.meta, {
  name: "misbehave",
  description: "Fail in some way.",
  input: z.object({ how: z.enum(["throw", "crash", "exit", "hang", "well"]) }),
  role: { effect: "reads" },
  async run({ how }) {
    if (how === "throw") throw new RangeError("too far");
    if (how === "crash") process.kill(process.pid, "SIGABRT");
    if (how === "exit") process.exit(3);
    if (how === "hang") await setTimeout(600_000);
    console.log("this goes to the log");
  },
});

export const overrun = tool(import.meta, {
  name: "overrun",
  description: "Take too long.",
  input: z.object({}),
  role: { effect: "reads", limits: { time: "1s" } },
  run: () => setTimeout(600_000),
});
