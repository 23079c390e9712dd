// An adapter for Vercel's AI SDK: a session as its tools, and a sandbox as its `SandboxSession`.

import { buffer } from "node:stream/consumers";
import { isDeepStrictEqual } from "node:util";

import { jsonSchema } from "ai";
import type * as ai from "ai";

import { CofferdamError, FileError } from "./errors.js";
import type { Reviewer } from "./review.js";
import type { Chunk, Process, Sandbox } from "./sandbox.js";
import type { Session } from "./session.js";

const TRY_AGAIN = "it has come to need approval meanwhile; make the same call again to ask for that";

/** Two options of `generateText`, `streamText` and `ToolLoopAgent`. Give both. */
export interface SessionTools {
  tools: Record<string, ai.Tool<unknown, string>>;
  toolApproval: Record<string, (input: unknown) => Promise<ai.ToolApprovalStatus>>;
}

/**
 * A call that would be held becomes the SDK's request for approval, unless the session has a reviewer or is confined.
 * The SDK asks before the call, and may resume in another process. So the call is first checked. Once the
 * messages say that it is approved, it is made, and its review is answered at once.
 */
export async function sessionTools(session: Session): Promise<SessionTools> {
  const adapted: SessionTools = { tools: {}, toolApproval: {} };
  for (const { name, description, parameters } of await session.tools()) {
    adapted.toolApproval[name] = (input) => approvalStatus(session, name, input);
    adapted.tools[name] = {
      description,
      inputSchema: jsonSchema(parameters),
      // The SDK gives the model the text of whatever this throws.
      async execute(input, { toolCallId, messages, abortSignal }) {
        const reviewer = session.reviewer ?? answering(isApproved(messages, toolCallId, name, input));
        const { value, notes } = await session.callByName(name, input, { reviewer, signal: abortSignal });
        return [typeof value === "string" ? value : JSON.stringify(value), ...notes].join("\n");
      },
    };
  }
  return adapted;
}

async function approvalStatus(session: Session, name: string, input: unknown): Promise<ai.ToolApprovalStatus> {
  // A confined program's approval would count for nothing.
  if (session.confined || session.reviewer) return undefined;
  try {
    const reason = await session.check(name, input);
    return reason === undefined ? undefined : { type: "user-approval", reason };
  } catch (error) {
    // Throwing would end the whole run. The call meets the same error, and the model is told.
    if (error instanceof CofferdamError) return undefined;
    throw error;
  }
}

function answering(approved: boolean): Reviewer {
  return (review) => {
    // A request that the running tool makes is not what was approved.
    if (review.arguments === undefined) return undefined;
    return approved || { deny: TRY_AGAIN };
  };
}

/**
 * The model chooses the ids of its calls, and the SDK makes the last call that has the approved id. So an approval counts
 * only while it is the last message, if it was asked for beside that call and no other of that id, and for the same input.
 */
function isApproved(messages: ai.ModelMessage[], id: string, name: string, input: unknown): boolean {
  const last = messages.at(-1);
  if (last?.role !== "tool" || last.content.some((part) => part.type === "tool-result" && part.toolCallId === id)) return false;
  const turns = messages.map(({ role, content }) => (role === "assistant" && typeof content !== "string" ? content : []));
  const said = turns.findLast((parts) => parts.some((part) => part.type === "tool-call" && part.toolCallId === id)) ?? [];
  const [call, ...others] = said.filter((part) => part.type === "tool-call").filter((part) => part.toolCallId === id);
  if (others.length > 0) return false;
  const request = said.filter((part) => part.type === "tool-approval-request").findLast((part) => part.toolCallId === id);
  const response = last.content
    .filter((part) => part.type === "tool-approval-response")
    .find((part) => part.approvalId === request?.approvalId);
  return response?.approved === true && call?.toolName === name && isDeepStrictEqual(call.input, input);
}

type SandboxSession = ai.Experimental_SandboxSession;
type SpawnOptions = Parameters<SandboxSession["spawn"]>[0];
type Spawned = ai.Experimental_SandboxProcess & { stdin?: WritableStream<Uint8Array> };

/** For the option `experimental_sandbox`. Closing `sandbox` is left to you. */
export function sandboxSession(sandbox: Sandbox): SandboxSession {
  const readBinaryFile: SandboxSession["readBinaryFile"] = ({ path, abortSignal }) => {
    return unlessMissing(abortSignal, () => sandbox.readBytes(path));
  };
  const writeBinaryFile: SandboxSession["writeBinaryFile"] = async ({ path, content, abortSignal }) => {
    abortSignal?.throwIfAborted();
    await sandbox.write(path, content);
  };
  return {
    description: `A Linux sandbox. Commands run with sh, in ${sandbox.cwd}. It has only the files and sites that it was granted.`,

    async run({ command, workingDirectory, env, abortSignal }) {
      const { exitCode, stdout, stderr, denials } = await sandbox.run(command, { cwd: workingDirectory, env, signal: abortSignal });
      // The SDK's result has no other place for them.
      const told = denials.map((denial) => `cofferdam: denied: ${denial.action}\n`);
      const separator = told.length > 0 && /[^\n]$/.test(stderr) ? "\n" : "";
      return { exitCode, stdout, stderr: stderr + separator + told.join("") };
    },
    spawn: ((options: SpawnOptions) => spawn(sandbox, options)) as SandboxSession["spawn"],

    readBinaryFile,
    async readFile(options) {
      const bytes = await readBinaryFile(options);
      return bytes && new Blob([bytes]).stream();
    },
    async readTextFile({ encoding = "utf-8", startLine = 1, endLine, ...options }) {
      const bytes = await readBinaryFile(options);
      if (!bytes) return null;
      const lines = Buffer.from(bytes).toString(encoding as BufferEncoding).split("\n");
      return lines.slice(Math.max(startLine, 1) - 1, endLine).join("\n");
    },

    writeBinaryFile,
    async writeFile({ content, ...options }) {
      await writeBinaryFile({ ...options, content: await buffer(content) });
    },
    async writeTextFile({ content, encoding = "utf-8", ...options }) {
      await writeBinaryFile({ ...options, content: Buffer.from(content, encoding as BufferEncoding) });
    },

    async stat({ path, abortSignal }) {
      const info = await unlessMissing(abortSignal, () => sandbox.stat(path));
      return info && { type: info.kind, size: info.size };
    },
    async listDirectory({ path, abortSignal }) {
      const entries = await unlessMissing(abortSignal, () => sandbox.list(path));
      return entries && entries.map(({ name, kind, is_link }) => ({ name, type: is_link ? "symlink" : kind }));
    },
    async deleteFile({ path, abortSignal }) {
      // A link that leads nowhere has no status, and is still removed.
      const info = await unlessMissing(abortSignal, () => sandbox.stat(path));
      if (info?.kind === "directory" && !info.is_link) throw new FileError(`${JSON.stringify(path)} is a directory`, "EISDIR");
      return (await unlessMissing(abortSignal, () => sandbox.remove(path))) !== null;
    },
  };
}

async function unlessMissing<Value>(signal: AbortSignal | undefined, attempt: () => Promise<Value>): Promise<Value | null> {
  signal?.throwIfAborted();
  try {
    return await attempt();
  } catch (error) {
    if (error instanceof FileError && error.code === "ENOENT") return null;
    throw error;
  }
}

async function spawn(sandbox: Sandbox, options: SpawnOptions): Promise<Spawned> {
  const { command, workingDirectory, env, abortSignal, stdin } = options;
  abortSignal?.throwIfAborted();
  const started = await sandbox.spawn(command, { cwd: workingDirectory, env });
  if (!stdin) await started.closeInput();
  const outputs = { stdout: new Output(), stderr: new Output() };
  const ended = follow(started, outputs, abortSignal);
  // Whoever waits or reads gets the error, and nobody has to.
  ended.catch(() => {});
  const input = () => new WritableStream<Uint8Array>({ write: (data) => started.write(data), close: () => started.closeInput() });
  return {
    stdout: outputs.stdout.stream,
    stderr: outputs.stderr.stream,
    ...(stdin && { stdin: input() }),
    wait: () => ended,
    kill: () => kill(started),
  };
}

/** It fails only if the sandbox has ended, and the command with it. */
function kill(started: Process): Promise<void> {
  return started.kill().catch(() => {});
}

/** Reads without pause, since the SDK may wait for the end of a command whose output it has not read. */
async function follow(started: Process, outputs: Record<Chunk["stream"], Output>, signal: AbortSignal | undefined) {
  const onAbort = () => kill(started);
  signal?.addEventListener("abort", onAbort);
  try {
    if (signal?.aborted) await onAbort();
    for await (const { stream, data } of started) outputs[stream].controller?.enqueue(data);
    signal?.throwIfAborted();
    for (const output of Object.values(outputs)) output.controller?.close();
    return { exitCode: (await started.wait()).exitCode };
  } catch (error) {
    for (const output of Object.values(outputs)) output.controller?.error(error);
    throw error;
  } finally {
    signal?.removeEventListener("abort", onAbort);
  }
}

class Output {
  /** Undefined once the reader has cancelled. */
  controller: ReadableStreamDefaultController<Uint8Array> | undefined;
  readonly stream = new ReadableStream<Uint8Array>({
    start: (controller) => void (this.controller = controller),
    cancel: () => void (this.controller = undefined),
  });
}
