// A role, as an object.

/** The keys of `[roles.NAME]` in a policy, spelled as they are there. Cofferdam's `docs/reference/policy.md` describes each. */
export interface Role {
  read?: Path[];
  write?: Path[];
  borrow?: string[];
  hide?: string[];
  repository?: boolean;
  home?: "fresh" | "caches" | "kept";
  tool_settings?: boolean;
  env?: string[] | Record<string, string>;
  net?: string[];
  ask?: string[];
  quiet?: string[];
  publish?: (number | string)[];
  registries?: boolean;
  secrets?: string[];
  tools?: string[];
  lifetime?: "call" | "run";
  nested?: boolean;
  wall?: "process" | "vm";
  image?: string;
  limits?: { memory?: string; processes?: number; time?: string; output?: string; scratch?: string };
  effect?: "reads" | "local" | "changes" | "sends" | "destroys" | "spends";
  destinations?: string[] | Record<string, string>;
  trusted_fields?: string[] | Record<string, string[]>;
  returns?: string | string[];
  at_most?: Record<string, number>;
  private_to?: string[];
  within?: string[];
  review?: "always";
}

type Path = string | { path: string; optional?: boolean };

export function toKeys({ env, ...others }: Role): Record<string, unknown> {
  const isList = env === undefined || Array.isArray(env);
  return { ...others, env: isList ? env : Object.entries(env).map(([name, value]) => `${name}=${value}`) };
}
