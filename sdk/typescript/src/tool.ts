// Tools: ordinary functions, each with its role beside it.

import { fileURLToPath } from "node:url";

import { workerHooks } from "./connection.js";
import type { Role } from "./role.js";

interface Issue {
  readonly message: string;
  readonly path?: ReadonlyArray<PropertyKey | { readonly key: PropertyKey }> | undefined;
}

type Validation<Output> = { readonly value: Output; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

/** A schema of any library that follows Standard Schema and Standard JSON Schema, such as Zod 4.2 or later. */
export interface Schema<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
    readonly validate: (value: unknown) => Validation<Output> | Promise<Validation<Output>>;
    readonly jsonSchema: { readonly input: (options: { readonly target: "draft-07" }) => Record<string, unknown> };
  };
}

export interface ToolDefinition<Input, Checked, Result> {
  /** Its role has this name too. */
  name: string;
  /** What a model is told. */
  description: string;
  /** Its arguments, which must be an object. */
  input: Schema<Input, Checked>;
  /** If there is one, the result is checked against it in the caller's process. */
  output?: Schema<unknown, Result>;
  role?: Role;
  /** The bare function. Calling it yourself runs it with no confinement. */
  run: (input: Checked) => Result | Promise<Result>;
}

/** A function that runs in a fresh worker for each call. A `Session` calls it. */
export interface Tool<Input = unknown, Result = unknown> {
  readonly name: string;
  readonly input: Schema<Input, unknown>;
  readonly output?: Schema<unknown, Result>;
  readonly role?: Role;
  /** The file that a worker imports in order to have it. */
  readonly file: string;
}

/** Makes a function a tool. Give it the `import.meta` of the module that defines it. */
export function tool<Input extends object, Checked, Result>(
  module: { url: string },
  definition: ToolDefinition<Input, Checked, Result>,
): Tool<Input, Result> & ToolDefinition<Input, Checked, Result> {
  if (typeof module?.url !== "string") throw new TypeError("a tool's first argument is import.meta");
  const { name, description, input, run } = definition;
  workerHooks?.tools.set(name, {
    describe: () => ({ description, inputSchema: jsonSchemaOf(input) }),
    // The worker passes on the text of such an error as it is, and logs no stack.
    call: async (given) =>
      run(await validate(input, given, (why) => Object.assign(new Error(`the arguments are not valid: ${why}`), { isForTheCaller: true }))),
  });
  return { ...definition, file: fileURLToPath(module.url) };
}

export function jsonSchemaOf(schema: Schema<unknown, unknown>): Record<string, unknown> {
  const json = { ...schema["~standard"].jsonSchema.input({ target: "draft-07" }) };
  delete json.$schema;
  return json;
}

export async function validate<Output>(
  schema: Schema<unknown, Output>,
  value: unknown,
  failure: (why: string) => Error,
): Promise<Output> {
  const checked = await schema["~standard"].validate(value);
  if (!checked.issues) return checked.value;
  const place = ({ path }: Issue) => (path ?? []).map((part) => String(typeof part === "object" ? part.key : part));
  throw failure(checked.issues.map((issue) => `${place(issue).join(".")}: ${issue.message}`).join("; "));
}
