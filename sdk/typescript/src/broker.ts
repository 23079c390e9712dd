// A broker, which opens sessions.

import { functionOf } from "./code.js";
import { Connection, isConfined, VERSION, workerHooks } from "./connection.js";
import type * as wire from "./protocol.js";
import type { Reviewer } from "./review.js";
import { toKeys } from "./role.js";
import { Session } from "./session.js";
import type { Tool } from "./tool.js";

/** A request that a stranger could have written. Its session starts untrusted, and its words name nothing. */
export interface Untrusted {
  readonly untrusted: string;
}

export function untrusted(text: string): Untrusted {
  return { untrusted: text };
}

type Literal = string | number | boolean;

/** What an argument may be: a value, one of several, or whatever fits one of these keys. */
export type Bound =
  | Literal
  | Literal[]
  | {
      one_of?: Literal[];
      site?: string | string[];
      directory?: string | string[];
      starts_with?: string | string[];
      at_most?: number;
      from?: string | string[];
      any?: boolean;
      optional?: boolean;
    };

export type Allowance = { tool: string; arguments?: Record<string, Bound>; count?: number; links?: Bound };

/** One allowance of an intent. */
export function allow(
  tool: Tool | string,
  bounds: Record<string, Bound> = {},
  more: Pick<Allowance, "count" | "links"> = {},
): Allowance {
  return { tool: typeof tool === "string" ? tool : tool.name, arguments: bounds, ...more };
}

export interface BrokerOptions {
  /** Policy files or presets. Each tool's role is added to those. */
  policy?: string | string[];
  tools?: Tool[];
  /** What the tools load besides their own directories and `node_modules`. */
  code?: string[];
  /** A file to add the audit log to, in place of one in the state directory. */
  audit?: string;
  /** A directory that takes the place of `$XDG_STATE_HOME`. */
  state?: string;
  /** After this many seconds, a held action that has had no answer is denied. */
  reviewTimeout?: number;
  allowDegraded?: boolean;
}

export interface SessionOptions {
  request?: string | Untrusted;
  intent?: Allowance[];
  /** Without one, a held action prompts at the terminal, or waits for `cofferdam review`. */
  reviewer?: Reviewer;
}

/**
 * Decides and audits the calls of an application's sessions. It starts with the first of them.
 * In a program that is itself confined, the roles come only from the policy that it runs under.
 */
export class Broker implements AsyncDisposable {
  readonly #options: BrokerOptions;
  readonly #tools: Tool[];
  #connected: Promise<[Connection, wire.Started]> | undefined;

  constructor(options: BrokerOptions = {}) {
    [this.#options, this.#tools] = [options, options.tools ?? []];
    const names = this.#tools.map((tool) => tool.name);
    if (new Set(names).size < names.length) throw new TypeError(`two of these tools have the same name: ${names.join(", ")}`);
  }

  /** Opens one conversation. Close it when it pauses. Under a `name`, its labels outlast this process. */
  async session(name?: string, { request = "", intent, reviewer }: SessionOptions = {}): Promise<Session> {
    const [connection, { confined }] = await this.#connect();
    const opening: wire.Open = {
      name,
      request: typeof request === "string" ? request : request.untrusted,
      untrusted: typeof request !== "string",
      intent,
      expected_tools: this.#tools.map((tool) => tool.name),
    };
    return new Session(connection, await connection.ask("open", opening), reviewer, confined);
  }

  /** The text of a policy with these tools' roles, for running this same program under `cofferdam run`. */
  async policy(): Promise<string> {
    const [connection, { text }] = await Connection.open<wire.WrittenPolicy>(this.#start("policy"));
    await connection.close();
    return text;
  }

  /** Ends its sessions and workers, and finishes its audit log. So does the end of this process. */
  async close(): Promise<void> {
    const connected = this.#connected;
    this.#connected = undefined;
    await connected?.then(
      ([connection]) => connection.close(),
      () => {},
    );
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Starts afresh if the last one has ended, or has failed to start. */
  #connect(): Promise<[Connection, wire.Started]> {
    const open = async () => Connection.open<wire.Started>(this.#start("broker"));
    this.#connected = this.#connected?.then((last) => (last[0].isUsable ? last : open()), open) ?? open();
    return this.#connected;
  }

  #start(service: "broker" | "policy"): wire.Start {
    const { policy = [], code = [], audit, state, reviewTimeout, allowDegraded } = this.#options;
    const declared = workerHooks || (isConfined && service === "broker") ? [] : this.#tools;
    const roles = declared.map((tool) => [tool.name, { ...toKeys(tool.role ?? {}), function: functionOf(tool, code) }]);
    return {
      version: VERSION,
      service,
      policies: [policy].flat(),
      roles: { main: { tools: declared.map((tool) => tool.name) }, ...Object.fromEntries(roles) },
      audit,
      state,
      review_timeout: reviewTimeout,
      allow_degraded: allowDegraded,
    };
  }
}
