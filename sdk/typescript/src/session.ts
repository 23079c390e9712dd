// One conversation: its calls, its label and its sealed values.

import type { Connection } from "./connection.js";
import { ToolError } from "./errors.js";
import type * as wire from "./protocol.js";
import { decide, type Reviewer } from "./review.js";
import { jsonSchemaOf, type Schema, type Tool, validate } from "./tool.js";

/** A result that stays with the broker. Put it in another call's arguments, and that tool gets the content. */
export class Sealed<Value = unknown> {
  /** @internal */
  constructor(
    readonly session: Session,
    readonly handle: number,
    readonly schema: Schema<unknown, Value> | undefined,
  ) {}

  toJSON(): never {
    throw new TypeError("a sealed value has not been read; use session.open");
  }

  toString(): string {
    return this.toJSON();
  }
}

/** Arguments in which any part may be sealed. */
export type WithSealed<Value> =
  | Sealed<Value>
  | (Value extends object ? { [Key in keyof Value]: WithSealed<Value[Key]> } : Value);

export interface CallOptions {
  /** Aborting it cancels the call, and ends its worker. */
  signal?: AbortSignal | undefined;
  /** In place of the session's. */
  reviewer?: Reviewer | undefined;
}

/** A conversation under the flow rules. `Broker.session` opens one. */
export class Session implements AsyncDisposable {
  readonly #connection: Connection;
  readonly #session: number;
  #closed: Promise<unknown> | undefined;
  /** What was last given to `storeHistory` under this session's name, or null. */
  history: unknown;

  /** @internal */
  constructor(
    connection: Connection,
    opened: wire.Opened,
    readonly reviewer: Reviewer | undefined,
    /** This program runs under `cofferdam run`, so it answers no review. */
    readonly confined: boolean,
  ) {
    [this.#connection, this.#session, this.history] = [connection, opened.session, opened.history];
  }

  /** Calls `tool`, and takes on the label of its result. Throws `Denied` or `ToolError`. */
  async call<Input, Result>(tool: Tool<Input, Result>, input: WithSealed<NoInfer<Input>>, options?: CallOptions): Promise<Result> {
    return typed(tool.output, await this.#call(tool.name, input, false, options));
  }

  /** The same, but leaves the result with the broker. Even whether the tool has failed is sealed. */
  async callSealed<Input, Result>(
    tool: Tool<Input, Result>,
    input: WithSealed<NoInfer<Input>>,
    options?: CallOptions,
  ): Promise<Sealed<Result>> {
    return new Sealed(this, (await this.#call(tool.name, input, true, options)).handle!, tool.output);
  }

  /** Calls any of `tools()`, such as a built-in one or an MCP server's. The notes say what was denied meanwhile. */
  async callByName(name: string, input: unknown, options?: CallOptions): Promise<{ value: unknown; notes: string[] }> {
    const { value, notes } = await this.#call(name, input, false, options);
    return { value, notes };
  }

  /** Why that call would be held, or undefined if it would go ahead. It is not made. */
  async check(name: string, input: unknown): Promise<string | undefined> {
    return (await this.#ask<wire.Checked>("check", { tool: name, arguments: this.#asJson(input) })).reason ?? undefined;
  }

  /** Every tool that it may call. */
  async tools(): Promise<wire.ToolInfo[]> {
    return (await this.#ask<wire.Tools>("tools")).tools;
  }

  /** Reads a sealed value, or throws its tool's error. The session takes on its label. */
  async open<Value>(sealed: Sealed<Value>): Promise<Value> {
    return typed(sealed.schema, await this.#use("open_sealed", sealed));
  }

  /** The same, only if no stranger could have written it. Otherwise it throws `Denied`. */
  async openTrusted<Value>(sealed: Sealed<Value>): Promise<Value> {
    return typed(sealed.schema, await this.#use("open_trusted", sealed));
  }

  /** Has Cofferdam print it on standard error. */
  async show(sealed: Sealed): Promise<void> {
    await this.#use("show_sealed", sealed);
  }

  /** Lets the broker forget it. A session can have 1,024 at once. */
  async release(sealed: Sealed): Promise<void> {
    await this.#use("release_sealed", sealed);
  }

  /** Has a reader pick a boolean, or one value of an enum. The session stays trusted. */
  async choose<Answer>(sealed: Sealed, question: string, answer: Schema<unknown, Answer>): Promise<Answer> {
    return typed(answer, await this.#use("extract", sealed, { question, answer: jsonSchemaOf(answer), choose: true }));
  }

  /** Has a reader answer with a value that fits `answer`, which is sealed in its turn. */
  async extract<Answer>(sealed: Sealed, question: string, answer: Schema<unknown, Answer>): Promise<Sealed<Answer>> {
    return new Sealed(this, (await this.#use("extract", sealed, { question, answer: jsonSchemaOf(answer) })).handle!, answer);
  }

  label(): Promise<wire.Label> {
    return this.#ask("label");
  }

  /** Says that the model is given text that came through none of this session's tools. */
  noteRead(source: string, label: Partial<wire.Label> = {}): Promise<wire.Label> {
    return this.#ask("note_read", { source, label: { untrusted: true, private: false, confidential: false, ...label } });
  }

  /** Those since it was last asked. With `wait`, it resolves once there is one, or the session has closed. */
  async events({ wait = false } = {}): Promise<wire.Event[]> {
    return (await this.#ask<wire.Events>("events", { wait })).events;
  }

  /** Stores any JSON value beside the session's labels. */
  async storeHistory(history: unknown): Promise<void> {
    await this.#ask("store_history", { history: history ?? null });
    this.history = history;
  }

  /** Cancels its calls, and lets its name be opened again. */
  async close(): Promise<void> {
    if (this.#connection.isUsable) await (this.#closed ??= this.#ask("close"));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #ask<Result>(method: string, params: object = {}): Promise<Result> {
    return this.#connection.ask(method, { session: this.#session, ...params });
  }

  #call(tool: string, input: unknown, sealed: boolean, options: CallOptions = {}): Promise<wire.Returned> {
    const { signal, reviewer = this.reviewer } = options;
    const onReview = async (held: wire.Review, over: AbortSignal) => {
      const answer = await decide(reviewer!, held, over);
      // It may have timed out, or have been answered elsewhere.
      await this.#connection.ask("answer", answer).catch(() => {});
    };
    const handles: number[] = [];
    const json = this.#asJson(input, handles);
    const params: wire.Call = { session: this.#session, tool, arguments: json, handles, sealed, reviews: !!reviewer };
    return this.#connection.ask("call", params, { signal, onReview, failure: ToolError });
  }

  #use(method: string, sealed: Sealed, more: object = {}): Promise<wire.Returned> {
    const params = { session: this.#session, handle: this.#handleOf(sealed), ...more };
    return this.#connection.ask(method, params, { failure: ToolError });
  }

  #handleOf(sealed: Sealed): number {
    if (sealed.session !== this) throw new TypeError("that sealed value belongs to another session");
    return sealed.handle;
  }

  /** Adds the handle of each sealed value to `handles`. */
  #asJson(input: unknown, handles: number[] = []): Record<string, unknown> {
    const replace = (value: unknown): unknown => {
      if (value instanceof Sealed) {
        handles.push(this.#handleOf(value));
        return { $sealed: value.handle };
      }
      if (Array.isArray(value)) return value.map(replace);
      if (typeof value !== "object" || value === null || "toJSON" in value) return value;
      return Object.fromEntries(Object.entries(value).map(([key, field]) => [key, replace(field)]));
    };
    return replace(input) as Record<string, unknown>;
  }
}

async function typed<Value>(schema: Schema<unknown, Value> | undefined, { value }: wire.Returned): Promise<Value> {
  return schema ? validate(schema, value, (why) => new ToolError(`the tool returned something else: ${why}`)) : (value as Value);
}
