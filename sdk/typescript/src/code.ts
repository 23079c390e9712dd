// Finding the files that a worker must read in order to import a tool.

import { existsSync, readdirSync, realpathSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { fileURLToPath } from "node:url";

import type { Tool } from "./tool.js";

const SOURCE = /\.[cm]?[jt]s$/;

/** The key `function` of the tool's role. Paths beneath the working directory are relative to it. */
export function functionOf(tool: Tool, more: string[]): Record<string, unknown> {
  const above = ancestors(dirname(tool.file));
  const manifests = above.map((each) => join(each, "package.json")).filter(existsSync);
  const packages = above.map((each) => join(each, "node_modules")).filter(existsSync);
  const own = [".", "../package.json"].map((path) => fileURLToPath(new URL(path, import.meta.url)));
  const code = [...sourceBeside(tool.file, manifests[0]), ...manifests.slice(0, 1), ...packages];
  code.push(...allLinkedPackages(packages), ...own, ...more);
  return { node: shown(tool.file), interpreter: shown(process.execPath), code: outermost(code).map(shown) };
}

/** A directory such as `src` is all code. The top of a project may have data too. */
function sourceBeside(file: string, manifest: string | undefined): string[] {
  const directory = dirname(file);
  if (manifest && dirname(manifest) !== directory) return [directory];
  const entries = readdirSync(directory, { withFileTypes: true });
  return entries.filter((entry) => entry.isFile() && SOURCE.test(entry.name)).map((entry) => join(directory, entry.name));
}

/** Under pnpm, each package of a workspace has links of its own. */
function allLinkedPackages(directories: string[]): Set<string> {
  const found = new Set(directories.flatMap(linkedPackages));
  for (const each of found) {
    const inner = join(each, "node_modules");
    if (existsSync(inner)) for (const path of linkedPackages(inner)) found.add(path);
  }
  return found;
}

/** Where the links of `npm link` and of workspaces lead. */
function linkedPackages(directory: string): string[] {
  return readdirSync(directory, { withFileTypes: true }).flatMap((entry) => {
    const path = join(directory, entry.name);
    if (entry.isSymbolicLink()) return existsSync(path) ? [realpathSync(path)] : [];
    return entry.isDirectory() && entry.name.startsWith("@") ? linkedPackages(path) : [];
  });
}

/** It comes first itself. */
function ancestors(path: string): string[] {
  return dirname(path) === path ? [path] : [path, ...ancestors(dirname(path))];
}

function outermost(paths: string[]): string[] {
  const distinct = new Set(paths.map((path) => resolve(path)));
  return [...distinct].filter((path) => !ancestors(path).slice(1).some((each) => distinct.has(each))).sort();
}

function shown(path: string): string {
  return ancestors(path).includes(process.cwd()) ? `./${relative(process.cwd(), path)}` : path;
}
