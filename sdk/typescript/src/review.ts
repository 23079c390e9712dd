// Answering held actions.

import type * as wire from "./protocol.js";

/** An action that waits for an answer. A stranger may have chosen any text in it. */
export interface Review {
  /** What `cofferdam review` calls it. */
  id: string;
  role: string;
  /** Such as `call send_mail` or `POST https://example.com/orders`. */
  action: string;
  reason: string;
  destinations: string[];
  /** The call's arguments. Undefined if what is held is a request that a running tool has made. */
  arguments: Record<string, unknown> | undefined;
  /** Those arguments as JSON, or that request's body. */
  content: Buffer;
  notes: string[];
  untrustedSource: string | undefined;
  privateSource: string | undefined;
  /** Aborted once the call is over, as when the review has timed out. */
  signal: AbortSignal;
}

/** True approves once. False refuses, and `deny` gives the model a reason too. Undefined leaves it to `cofferdam review`. */
export type Verdict = boolean | { deny: string } | undefined;

export type Reviewer = (review: Review) => Verdict | Promise<Verdict>;

export async function decide(reviewer: Reviewer, held: wire.Review, signal: AbortSignal): Promise<wire.Answer> {
  const verdict = await reviewer({
    id: held.id,
    role: held.role,
    action: held.action,
    reason: held.reason,
    destinations: held.destinations,
    arguments: held.arguments ?? undefined,
    content: Buffer.from(held.content, "base64"),
    notes: held.notes,
    untrustedSource: held.untrusted_source ?? undefined,
    privateSource: held.private_source ?? undefined,
    signal,
  });
  if (verdict === undefined) return { review: held.id, verdict: "pass" };
  if (typeof verdict === "boolean") return { review: held.id, verdict: verdict ? "approve" : "deny" };
  if (typeof verdict?.deny === "string") return { review: held.id, verdict: "deny", reason: verdict.deny };
  // A text such as "no" must not count as true.
  throw new TypeError("a reviewer returns true, false, { deny: reason } or undefined");
}
