// One `cofferdam sdk` process, and the requests that are in progress on it.

import { type ChildProcessByStdio, spawn } from "node:child_process";
import { existsSync } from "node:fs";
import type { Socket } from "node:net";
import { resolve as resolvePath } from "node:path";
import type { Readable, Writable } from "node:stream";

import { CofferdamError, toError } from "./errors.js";
import type { Failure, Review, Start } from "./protocol.js";

export const VERSION = 1;
const START = 0;
const EXIT_MILLISECONDS = 30_000;
const INSIDE = "/.cofferdam";

/** What Cofferdam provides while it imports a tool in its worker. */
interface WorkerHooks {
  tools: Map<string, { describe(): unknown; call(input: unknown): Promise<unknown> }>;
  stop(): void;
}

export const workerHooks = (globalThis as Record<symbol, WorkerHooks | undefined>)[Symbol.for("cofferdam.worker")];
export const isConfined = existsSync(INSIDE);

export interface AskOptions {
  /** Aborting it cancels the request. */
  signal?: AbortSignal | undefined;
  /** Its signal is aborted when the request is over. If it throws, the request is cancelled. */
  onReview?: ((review: Review, over: AbortSignal) => Promise<void>) | undefined;
  failure?: typeof CofferdamError;
}

interface Message {
  id: number;
  result?: unknown;
  error?: Failure;
  review?: Review;
}

function commandFor(service: Start["service"]): [string, string[]] {
  if (service === "broker" && isConfined) {
    if (existsSync(`${INSIDE}/sdk`)) return [`${INSIDE}/sdk`, []];
    throw new CofferdamError(
      "this program is confined, so it cannot declare roles, and its policy gives it no function\n" +
        "  run it under the policy that `broker.policy()` writes",
    );
  }
  const inPackage = resolvePath(import.meta.dirname, "../bin/cofferdam");
  const program = process.env.COFFERDAM || (existsSync(inPackage) ? inPackage : "cofferdam");
  // A sandbox may start in another directory.
  return [program.includes("/") ? resolvePath(program) : program, ["sdk"]];
}

/** Node's readline would also end a line at U+2028 and U+2029, which JSON leaves unescaped. */
function onLines(stream: Readable, take: (line: string) => void): void {
  let rest = "";
  stream.setEncoding("utf8").on("data", (text: string) => {
    const lines = text.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop()!;
    lines.forEach(take);
  });
}

export class Connection {
  readonly #child: ChildProcessByStdio<Writable, Readable, null>;
  readonly #waiting = new Map<number, (message: Message) => void>();
  readonly #ended: Promise<void>;
  #nextId = START;
  #failure: Failure | undefined;

  /** Returns it, and the reply to its `start`. */
  static async open<Started>(start: Start, cwd?: string): Promise<[Connection, Started]> {
    if (workerHooks) {
      // The module's tools are all defined, and the rest of it is for the agent.
      workerHooks.stop();
      return new Promise(() => {});
    }
    const connection = new Connection(start.service, cwd);
    return [connection, await connection.ask<Started>("start", start)];
  }

  private constructor(service: Start["service"], cwd: string | undefined) {
    const [program, words] = commandFor(service);
    const child = (this.#child = spawn(program, words, { cwd, stdio: ["pipe", "pipe", "inherit"] }));
    // If it has ended, every request fails with the reason.
    child.stdin.on("error", () => {});
    child.on("error", (error) => {
      this.#fail(`cannot run ${program}: ${error.message}; put it on PATH, or name it in COFFERDAM`);
    });
    onLines(child.stdout, (line) => this.#deliver(line));
    this.#ended = new Promise((resolve) => {
      child.on("close", (code, signal) => resolve(this.#fail(`cofferdam has ended, with ${signal ?? `code ${code}`}`)));
    });
  }

  get isUsable(): boolean {
    return !this.#failure;
  }

  ask<Result>(method: string, params: object, { signal, onReview, failure }: AskOptions = {}): Promise<Result> {
    const [id, over] = [this.#nextId++, new AbortController()];
    const replied = new Promise<Result>((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.#failure) throw new CofferdamError(this.#failure.message);
      const line = JSON.stringify({ id, method, params });
      const cancel = (reason: unknown) => {
        if (this.#waiting.has(id)) this.#write(JSON.stringify({ method: "cancel", params: { request: id } }));
        reject(reason);
      };
      signal?.addEventListener("abort", () => cancel(signal.reason), { signal: over.signal });
      this.#waiting.set(id, ({ result, error, review }) => {
        if (review) onReview?.(review, over.signal).catch(cancel);
        else if (!error) resolve(result as Result);
        else reject(toError(error, (error !== this.#failure && failure) || CofferdamError, Reflect.get(params, "path")));
      });
      this.#keepProgramAlive();
      this.#write(line);
    });
    return replied.finally(() => {
      this.#waiting.delete(id);
      this.#keepProgramAlive();
      over.abort();
    });
  }

  /** Resolves once every worker has ended. */
  async close(): Promise<void> {
    this.#fail("it is closed");
    this.#child.stdin.end();
    // This also keeps the program alive meanwhile.
    const deadline = setTimeout(() => this.#child.kill("SIGKILL"), EXIT_MILLISECONDS);
    await this.#ended;
    clearTimeout(deadline);
  }

  /** Only while a reply is due. The end of the program closes the pipe, and so ends Cofferdam. */
  #keepProgramAlive(): void {
    for (const handle of [this.#child, this.#child.stdout as Socket, this.#child.stdin as Socket]) {
      if (this.#waiting.size > 0) handle.ref();
      else handle.unref();
    }
  }

  #write(line: string): void {
    this.#child.stdin.write(`${line}\n`);
  }

  #deliver(line: string): void {
    let message: Message | null;
    try {
      message = JSON.parse(line);
    } catch {
      // A worker that was killed may have left a part of a line.
      return;
    }
    if (message?.id === START && message.error) this.#fail(message.error.message);
    else if (message) this.#waiting.get(message.id)?.(message);
  }

  #fail(message: string): void {
    const error = (this.#failure ??= { kind: "failed", message });
    for (const [id, deliver] of this.#waiting) deliver({ id, error });
  }
}
