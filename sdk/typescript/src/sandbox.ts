// A sandbox that lasts across commands.

import { realpathSync } from "node:fs";
import { constants } from "node:os";
import { StringDecoder } from "node:string_decoder";

import { Connection, VERSION } from "./connection.js";
import type * as wire from "./protocol.js";
import { type Role, toKeys } from "./role.js";

/** A program and its arguments, or one string for `sh -c`. */
export type Command = string | string[];

/** The grants, and these. */
export interface SandboxOptions extends Role {
  /** Policy files or presets to start from. */
  policy?: string | string[];
  /** Where relative paths start. */
  cwd?: string;
  audit?: string;
  state?: string;
  allowDegraded?: boolean;
}

export interface SpawnOptions {
  /** After this many seconds, its process group is killed. */
  timeout?: number | undefined;
  cwd?: string | undefined;
  env?: Record<string, string> | undefined;
}

export interface RunOptions extends SpawnOptions {
  input?: string | Uint8Array | undefined;
  /** How many bytes to keep of the end of each output. The default is 16 MiB. */
  maxOutput?: number | undefined;
  /** Aborting it kills the command. */
  signal?: AbortSignal | undefined;
}

/** How a command ended. A time-out and a denial are results too. */
export interface Result {
  /** As a shell would report it, or 124 after a time-out. */
  exitCode: number;
  stdout: string;
  stderr: string;
  /** What the sandbox was denied while it ran. */
  denials: wire.Denial[];
  timedOut: boolean;
  /** The start of an output was left out. */
  truncated: boolean;
  stdoutBytes: Buffer;
  stderrBytes: Buffer;
}

/** A piece of a command's output. */
export interface Chunk {
  stream: "stdout" | "stderr";
  text: string;
  data: Buffer;
}

const STREAMS = ["stdout", "stderr"] as const;

const encode = (content: string | Uint8Array) => Buffer.from(content).toString("base64");
const decode = (text: string) => Buffer.from(text, "base64");

/** Runs commands with the system's directories, a private HOME and `/tmp`, and what it is granted. */
export class Sandbox implements AsyncDisposable {
  readonly #connection: Connection;

  static async start({ policy = [], cwd = ".", audit, state, allowDegraded, ...role }: SandboxOptions = {}): Promise<Sandbox> {
    const start: wire.Start = {
      version: VERSION,
      service: "sandbox",
      policies: [policy].flat(),
      roles: { main: toKeys(role) },
      audit,
      state,
      allow_degraded: allowDegraded,
    };
    const directory = realpathSync(cwd);
    return new Sandbox((await Connection.open(start, directory))[0], directory);
  }

  private constructor(
    connection: Connection,
    readonly cwd: string,
  ) {
    this.#connection = connection;
  }

  /** Runs a command to its end. */
  async run(command: Command, { input, maxOutput, signal, ...options }: RunOptions = {}): Promise<Result> {
    const params: wire.Run = {
      spawn: toSpawn(command, options),
      input: input === undefined ? undefined : encode(input),
      max_output: maxOutput,
    };
    const ran = await this.#connection.ask<wire.Ran>("run", params, { signal });
    return toResult(ran.exit, decode(ran.stdout), decode(ran.stderr), ran.truncated);
  }

  /** Starts a command, whose output you read as it comes. */
  async spawn(command: Command, options: SpawnOptions = {}): Promise<Process> {
    const spawned = await this.#connection.ask<wire.Spawned>("spawn", toSpawn(command, options));
    return new Process(this.#connection, spawned.process);
  }

  /** A file over `maxSize`, or over 128 MiB, is a `FileError` with `EFBIG`. */
  async readBytes(path: string, { maxSize }: { maxSize?: number } = {}): Promise<Buffer> {
    return decode((await this.#connection.ask<wire.Content>("read_file", { path, max_size: maxSize })).data);
  }

  async readText(path: string): Promise<string> {
    return (await this.readBytes(path)).toString();
  }

  /** Writes a file, and makes its directory if need be. */
  async write(path: string, content: string | Uint8Array): Promise<void> {
    await this.#connection.ask("write_file", { path, data: encode(content) });
  }

  stat(path: string): Promise<wire.FileInfo> {
    return this.#connection.ask("stat", { path });
  }

  async list(path = "."): Promise<wire.FileInfo[]> {
    return (await this.#connection.ask<wire.Listing>("list", { path })).entries;
  }

  /** Makes its parents too. */
  async makeDirectory(path: string): Promise<void> {
    await this.#connection.ask("make_directory", { path });
  }

  /** Removes a file, or a directory with all that is in it. */
  async remove(path: string): Promise<void> {
    await this.#connection.ask("remove", { path });
  }

  /** Ends everything in it. Only what it wrote in its grants remains. */
  close(): Promise<void> {
    return this.#connection.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** A command that has started. Iterate over it for its output. It waits while nobody reads that. */
export class Process implements AsyncIterable<Chunk> {
  readonly #connection: Connection;
  readonly #process: number;
  readonly #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  readonly #unread: Chunk[] = [];
  #exit: wire.Exit | undefined;
  #reading: Promise<void> | undefined;

  /** @internal */
  constructor(connection: Connection, process: number) {
    [this.#connection, this.#process] = [connection, process];
  }

  /** The next piece of output, or undefined once the command has ended. */
  async read(): Promise<Chunk | undefined> {
    while (this.#unread.length === 0 && !this.#exit) {
      await (this.#reading ??= this.#readMore().finally(() => (this.#reading = undefined)));
    }
    return this.#unread.shift();
  }

  async *[Symbol.asyncIterator](): AsyncIterator<Chunk> {
    for (let chunk; (chunk = await this.read()); ) yield chunk;
  }

  /** Writes to its standard input. */
  async write(data: string | Uint8Array): Promise<void> {
    await this.#connection.ask("write", { process: this.#process, data: encode(data) });
  }

  async closeInput(): Promise<void> {
    try {
      await this.#connection.ask("write", { process: this.#process });
    } catch (error) {
      // One that has ended has no input left to close.
      if (!this.#exit) throw error;
    }
  }

  /** Sends a signal to its process group. */
  async kill(signal: keyof typeof constants.signals = "SIGKILL"): Promise<void> {
    await this.#connection.ask("kill", { process: this.#process, signal: constants.signals[signal] });
  }

  /** Waits for its end. The result has the output that had not been read. */
  async wait(): Promise<Result> {
    const rest = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
    for await (const { stream, data } of this) rest[stream].push(data);
    return toResult(this.#exit!, Buffer.concat(rest.stdout), Buffer.concat(rest.stderr), false);
  }

  async #readMore(): Promise<void> {
    const output = await this.#connection.ask<wire.Output>("read", { process: this.#process });
    this.#exit = output.exit ?? undefined;
    for (const stream of STREAMS) {
      const data = decode(output[stream]);
      const text = this.#exit ? this.#decoders[stream].end(data) : this.#decoders[stream].write(data);
      if (text || data.length > 0) this.#unread.push({ stream, text, data });
    }
  }
}

function toSpawn(command: Command, { timeout, cwd, env }: SpawnOptions): wire.Spawn {
  return { command: typeof command === "string" ? ["/bin/sh", "-c", command] : command, timeout, cwd, env };
}

function toResult(exit: wire.Exit, stdoutBytes: Buffer, stderrBytes: Buffer, truncated: boolean): Result {
  const [stdout, stderr] = [stdoutBytes.toString(), stderrBytes.toString()];
  return { exitCode: exit.code, stdout, stderr, denials: exit.denials, timedOut: exit.timed_out, truncated, stdoutBytes, stderrBytes };
}
