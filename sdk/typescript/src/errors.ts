// What can go wrong.

import { getSystemErrorName } from "node:util";

import type { Denial, Failure } from "./protocol.js";

/** Cofferdam could not do what it was asked. */
export class CofferdamError extends Error {
  override name = "CofferdamError";
}

/** A tool has failed. A stranger may have chosen the message. */
export class ToolError extends CofferdamError {
  override name = "ToolError";
}

/** The policy or a reviewer has refused. */
export class Denied extends CofferdamError {
  override name = "Denied";

  constructor(
    message: string,
    readonly denial: Denial,
  ) {
    super(message);
  }
}

/** The system has refused, with a `code` such as `ENOENT`. */
export class FileError extends CofferdamError {
  override name = "FileError";

  constructor(
    message: string,
    readonly code: string,
  ) {
    super(message);
  }
}

export function toError(failure: Failure, otherwise: typeof CofferdamError, path?: unknown): CofferdamError {
  if (failure.denial) return new Denied(failure.message, failure.denial);
  if (failure.errno) {
    const message = typeof path === "string" ? `${failure.message}: ${JSON.stringify(path)}` : failure.message;
    return new FileError(message, getSystemErrorName(-failure.errno));
  }
  return new (failure.kind === "failed" ? otherwise : CofferdamError)(failure.message);
}
