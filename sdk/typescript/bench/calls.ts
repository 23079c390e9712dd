// For `benches/scripts.rs`. Makes COUNT calls, PAUSE milliseconds apart, and prints the milliseconds of each.

import assert from "node:assert";
import { setTimeout } from "node:timers/promises";

import { Broker, tool } from "cofferdam";
import { z } from "zod";

const double = tool(import.meta, {
  name: "double",
  description: "Double a number.",
  input: z.object({ number: z.number() }),
  role: { effect: "reads" },
  run: ({ number }) => 2 * number,
});

const broker = new Broker({ tools: [double] });
const session = await broker.session();
const times: number[] = [];
while (times.length < Number(process.argv[2])) {
  await setTimeout(Number(process.argv[3]));
  const start = performance.now();
  assert.equal(await session.call(double, { number: 21 }), 42);
  times.push(performance.now() - start);
}
await broker.close();
console.log(JSON.stringify(times));
