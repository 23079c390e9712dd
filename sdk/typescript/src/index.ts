// Sandboxes, confined tools and flow rules for AI agents.
// This package is a client of the `cofferdam` executable. It enforces nothing itself.

export { allow, Broker, untrusted } from "./broker.js";
export type { Allowance, Bound, BrokerOptions, SessionOptions, Untrusted } from "./broker.js";
export { CofferdamError, Denied, FileError, ToolError } from "./errors.js";
export type { Denial, Event, FileInfo, Label, ToolInfo } from "./protocol.js";
export type { Review, Reviewer, Verdict } from "./review.js";
export type { Role } from "./role.js";
export { Sandbox } from "./sandbox.js";
export type { Chunk, Command, Process, Result, RunOptions, SandboxOptions, SpawnOptions } from "./sandbox.js";
export type { CallOptions, Sealed, Session, WithSealed } from "./session.js";
export { tool } from "./tool.js";
export type { Schema, Tool, ToolDefinition } from "./tool.js";
