// Servers on loopback that stand in for a model and for a company's API.

import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

/** Keeps each request, and answers `{"ok": true}`. */
export class Server {
  readonly requests: { path: string; headers: IncomingHttpHeaders; body: string }[] = [];
  url = "";

  readonly #server = createServer(async (request, response) => {
    const body = await text(request);
    this.requests.push({ path: request.url!, headers: request.headers, body });
    this.reply(response.setHeader("content-type", "application/json"), body);
  });

  async listen(): Promise<this> {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
    return this;
  }

  close(): void {
    this.#server.close().closeAllConnections();
  }

  protected reply(...[response]: [ServerResponse, string]): void {
    response.end('{"ok": true}');
  }
}

export class Crm extends Server {
  recipients(): string[] {
    return this.requests.map(({ body }) => JSON.parse(body).to);
  }
}

/** A mock of OpenAI's chat API, which gives its replies in order whatever it is asked. */
export class ScriptedModel extends Server {
  readonly #replies: object[] = [];
  #calls = 0;

  call(name: string, input: unknown, id = `call_${++this.#calls}`): this {
    const call = { index: 0, id, type: "function", function: { name, arguments: JSON.stringify(input) } };
    this.#replies.push({ content: null, tool_calls: [call] });
    return this;
  }

  say(content: string): this {
    this.#replies.push({ content });
    return this;
  }

  /** The tools' results in the last request, oldest first. */
  results(): string[] {
    const messages: { role: string; content: string }[] = JSON.parse(this.requests.at(-1)!.body).messages;
    return messages.filter(({ role }) => role === "tool").map(({ content }) => content);
  }

  protected override reply(response: ServerResponse, body: string): void {
    const message = { role: "assistant", ...(this.#replies.shift() ?? { content: "[the script has no more replies]" }) };
    const choice = { index: 0, finish_reason: "tool_calls" in message ? "tool_calls" : "stop" };
    const usage = { prompt_tokens: 1, completion_tokens: 1, total_tokens: 2 };
    const reply = (more: object) => JSON.stringify({ id: "reply", model: "scripted", usage, choices: [{ ...choice, ...more }] });
    if (!JSON.parse(body).stream) return void response.end(reply({ message }));
    response.setHeader("content-type", "text/event-stream").end(`data: ${reply({ delta: message })}\n\ndata: [DONE]\n\n`);
  }
}
