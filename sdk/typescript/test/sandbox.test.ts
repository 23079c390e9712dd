import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { test } from "node:test";

import { Denied, Sandbox, type SandboxOptions } from "cofferdam";

import { closing, COFFERDAM, isRunning, linkPackages, run, startSandbox, until } from "./fixtures.ts";
import { Server } from "./mocks.ts";

test("a command gives its code and its outputs, and so does a missing program", async () => {
  const box = await startSandbox();
  const result = await box.run("cat; echo $WORD >&2; exit 3", { input: "é\n", env: { WORD: "oh" } });
  assert.deepEqual([result.exitCode, result.stdout, result.stderr, result.denials], [3, "é\n", "oh\n", []]);
  const missing = await box.run(["no-such-program"]);
  assert.equal(missing.exitCode, 127);
  assert.match(missing.stderr, /no-such-program/);
});

test("files and background jobs last across commands and end with the sandbox", async () => {
  const box = await startSandbox();
  await box.run("echo kept >/tmp/note; sleep 5141 &");
  assert.equal(await box.readText("/tmp/note"), "kept\n");
  await until(() => isRunning("^sleep 5141"));
  await box.close();
  assert.ok(!isRunning("^sleep 5141"));
  await assert.rejects(box.run("true"), /it is closed/);
});

test("only granted files are there, even through a link", async () => {
  const canary = resolve("../canary");
  writeFileSync(canary, "secret");
  const without = await startSandbox({ write: ["."] });
  assert.equal((await without.run(["cat", canary])).exitCode, 1);
  await assert.rejects(without.readText(canary), (error) => error instanceof Denied && error.denial.action.includes(canary));
  await without.run("ln -s ../canary link");
  await assert.rejects(without.readText("link"), { name: /Denied|FileError/ });
  await without.write("made/new.txt", "hello");
  assert.equal(readFileSync("made/new.txt", "utf8"), "hello");

  const granted = await startSandbox({ read: [".", canary] });
  assert.deepEqual([await granted.readText(canary), await granted.readText("link")], ["secret", "secret"]);
  await assert.rejects(granted.write(canary, "changed"), Denied);
  assert.equal(readFileSync(canary, "utf8"), "secret");
});

test("the file calls report as the system does", async () => {
  const box = await startSandbox({ write: ["."] });
  const bytes = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
  await box.makeDirectory("a/b");
  await box.write("a/all", bytes);
  assert.deepEqual(await box.readBytes("a/all"), bytes);
  assert.deepEqual((await box.list("a")).map(({ name, kind }) => `${name} ${kind}`), ["all file", "b directory"]);
  assert.equal((await box.stat("a/all")).size, 256);
  await assert.rejects(box.readBytes("a"), { code: "EISDIR" });
  await assert.rejects(box.readBytes("a/all", { maxSize: 255 }), { code: "EFBIG" });
  await box.run("mkfifo a/pipe");
  await assert.rejects(box.readBytes("a/pipe"), { code: "EINVAL" });
  await box.remove("a");
  await assert.rejects(box.stat("a"), { code: "ENOENT" });
});

test("a denied request is a value", async () => {
  const server = closing(await new Server().listen());
  const box = await startSandbox({ net: [`GET ${server.url}/open`] });
  const allowed = await box.run(["curl", "-fsS", `${server.url}/open`]);
  const denied = await box.run(["curl", "-fsS", `${server.url}/shut`]);
  assert.deepEqual([allowed.exitCode, allowed.denials], [0, []]);
  assert.deepEqual(denied.denials.map(({ action }) => action), [`GET ${server.url}/shut`]);
  assert.deepEqual(server.requests.map(({ path }) => path), ["/open"]);
});

test("a time-out ends the command and leaves the sandbox", async () => {
  const box = await startSandbox();
  const result = await box.run("echo begun; sleep 5718", { timeout: 3 });
  assert.deepEqual([result.timedOut, result.exitCode, result.stdout], [true, 124, "begun\n"]);
  await until(() => !isRunning("^sleep 5718"));
  assert.equal((await box.run("echo on")).stdout, "on\n");
});

test("a long output keeps its end", async () => {
  const result = await (await startSandbox()).run("seq 100000", { maxOutput: 7 });
  assert.deepEqual([result.truncated, result.stdout], [true, "100000\n"]);
});

test("output streams while the command waits for input", async () => {
  const command = await (await startSandbox()).spawn("echo ready; read line; echo got $line; sleep 600");
  assert.equal((await command.read())?.text, "ready\n");
  await command.write("this\n");
  assert.equal((await command.read())?.text, "got this\n");
  await command.kill("SIGTERM");
  assert.equal((await command.wait()).exitCode, 143);
  await command.closeInput();
});

test("commands overlap, and an aborted one is killed", async () => {
  const box = await startSandbox();
  await box.run("mkfifo /tmp/pipe");
  const [read] = await Promise.all([box.run("cat /tmp/pipe"), box.run("echo met >/tmp/pipe")]);
  assert.equal(read.stdout, "met\n");
  const aborter = new AbortController();
  const sleeping = box.run("sleep 5414", { signal: aborter.signal });
  await until(() => isRunning("^sleep 5414"));
  aborter.abort();
  await assert.rejects(sleeping, { name: "AbortError" });
  await until(() => !isRunning("^sleep 5414"));
});

test("a mistake in the grants is named", async () => {
  await assert.rejects(Sandbox.start({ read: ["absent"] }), { name: "CofferdamError", message: /absent/ });
  await assert.rejects(Sandbox.start({ wirte: ["."] } as SandboxOptions), { name: "CofferdamError", message: /wirte/ });
});

test("a missing executable is explained", async (context) => {
  context.after(() => (process.env.COFFERDAM = COFFERDAM));
  process.env.COFFERDAM = "./absent";
  await assert.rejects(Sandbox.start(), /put it on PATH, or name it in COFFERDAM/);
});

test("a sandbox that is left open ends with its program, and does not keep that running", async () => {
  linkPackages();
  const program = `
    import { Sandbox } from "cofferdam";
    await (await Sandbox.start()).run("sleep 5618 &");
    if (process.argv[2]) process.kill(process.pid, process.argv[2]);
  `;
  writeFileSync("program.js", program);
  assert.equal((await run(process.execPath, "program.js")).code, 0);
  assert.equal((await run(process.execPath, "program.js", "SIGKILL")).code, "SIGKILL");
  await until(() => !isRunning("^sleep 5618"));
});
