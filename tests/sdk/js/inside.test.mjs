import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { Sandbox } from "@e2b/code-interpreter";
import { eventually, output } from "./server.mjs";

/** A test that is given a new sandbox. */
const inSandbox = (name, body) => test(name, async () => body(await Sandbox.create()));

inSandbox("a command gives its output and its exit code", async (sandbox) => {
  let streamed = "";
  const options = { envs: { A: "für" }, cwd: "/tmp", user: "root", onStdout: (text) => void (streamed += text) };
  assert.equal(await output(sandbox, "echo $A $PWD $(whoami)", options), "für /tmp root\n");
  assert.equal(streamed, "für /tmp root\n");
  await assert.rejects(sandbox.commands.run("echo why >&2; exit 3"), { name: "CommandExitError", exitCode: 3, stderr: "why\n" });
  await assert.rejects(sandbox.commands.run("sleep 600", { timeoutMs: 300 }), { name: "TimeoutError" });
});

inSandbox("a command in the background takes input and another client", async ({ commands }) => {
  const first = await commands.run("cat", { background: true, stdin: true });
  await first.disconnect();
  const second = await commands.connect(first.pid);
  await commands.sendStdin(first.pid, "heard");
  await commands.closeStdin(first.pid);
  assert.equal((await second.wait()).stdout, "heard");
});

inSandbox("a command is listed until it is killed", async ({ commands }) => {
  const handle = await commands.run("sleep 600", { background: true });
  assert.deepEqual((await commands.list()).map(({ pid, args }) => [pid, args.at(-1)]), [[handle.pid, "sleep 600"]]);
  assert.equal(await handle.kill(), true);
  await assert.rejects(handle.wait(), { exitCode: -1 });
  assert.deepEqual([await commands.list(), await commands.kill(handle.pid)], [[], false]);
});

inSandbox("a terminal takes input and a new size", async ({ pty, files }) => {
  let shown = "";
  const terminal = await pty.create({ cols: 80, rows: 24, onData: (bytes) => void (shown += Buffer.from(bytes)) });
  const type = (text) => pty.sendInput(terminal.pid, new TextEncoder().encode(text));
  await type('touch ready; read; echo "[$(stty size)]"; exit\n');
  await eventually(() => files.exists("ready"));
  await pty.resize(terminal.pid, { cols: 132, rows: 50 });
  await type("\n");
  assert.equal((await terminal.wait()).exitCode, 0);
  assert.match(shown, /\[50 132\]/);
});

inSandbox("each kind of upload and download keeps every byte", async ({ files }) => {
  const noise = randomBytes(300_000);
  for (const options of [{}, { gzip: true }, { useOctetStream: true }]) {
    await files.write("noise", new Blob([noise]), options);
    for (const format of ["bytes", "blob", "stream"]) {
      const read = await new Response(await files.read("noise", { format, gzip: options.gzip })).arrayBuffer();
      assert.ok(noise.equals(Buffer.from(read)), `${format} after ${JSON.stringify(options)}`);
    }
    await files.remove("noise");
  }
});

inSandbox("files are written, listed, moved and removed", async ({ files }) => {
  assert.deepEqual([await files.makeDir("top"), await files.makeDir("top")], [true, false]);
  await files.write([{ path: "top/a", data: "12345" }, { path: "top/b/c", data: "" }], { metadata: { by: "ann" } });
  assert.deepEqual((await files.list("top", { depth: 2 })).map(({ name, type }) => `${type} ${name}`), ["file a", "dir b", "file c"]);
  assert.equal((await files.rename("top/a", "moved")).path, "/home/user/moved");
  const { size, mode, owner, metadata } = await files.getInfo("moved");
  assert.deepEqual([size, mode, owner, metadata], [5, 0o644, "user", { by: "ann" }]);
  await files.remove("top");
  assert.deepEqual([await files.exists("top"), await files.read("moved")], [false, "12345"]);
  await assert.rejects(files.read("top/b/c"), { name: "FileNotFoundError" });
});

inSandbox("a watch reports a change below its directory", async ({ files }) => {
  const events = [];
  await files.makeDir("top/below");
  const watch = await files.watchDir("top", ({ type, name }) => void events.push(`${type} ${name}`), { recursive: true });
  await files.write("top/below/file", "text");
  await eventually(() => events.includes("write below/file"));
  assert.equal(events[0], "create below/file");
  await watch.stop();
});

inSandbox("a signed URL works until it expires", async (sandbox) => {
  const body = new FormData();
  body.append("file", "sent");
  const uploaded = await fetch(await sandbox.uploadUrl("note", { useSignatureExpiration: 600 }), { method: "POST", body });
  assert.deepEqual(await uploaded.json(), [{ name: "note", path: "/home/user/note", type: "file" }]);
  assert.equal(await (await fetch(await sandbox.downloadUrl("note"))).text(), "sent");
  const late = await fetch(await sandbox.downloadUrl("note", { useSignatureExpiration: -600 }));
  assert.deepEqual(await late.json(), { code: 401, message: "signature is already expired" });
});

inSandbox("a commit is in a clone of its repository", async ({ git, files }) => {
  await git.init("/tmp/repo", { initialBranch: "main" });
  await files.write("/tmp/repo/file", "text");
  assert.equal((await git.status("/tmp/repo")).untrackedCount, 1);
  await git.add("/tmp/repo");
  await git.commit("/tmp/repo", "first", { authorName: "Ann", authorEmail: "ann@site.test" });
  await git.clone("/tmp/repo", { path: "/tmp/clone" });
  assert.equal(await files.read("/tmp/clone/file"), "text");
});

inSandbox("each language keeps its names between executions", async (sandbox) => {
  for (const [language, first, second] of [
    ["python", "total = 40", "print(total + 2)"],
    ["javascript", "const total = 40", "console.log(total + 2)"],
    ["bash", "total=40", "echo $((total + 2))"],
  ]) {
    await sandbox.runCode(first, { language });
    assert.deepEqual((await sandbox.runCode(second, { language })).logs.stdout, ["42\n"]);
  }
});

inSandbox("code gives values, pictures and errors", async (sandbox) => {
  const { text, results } = await sandbox.runCode("import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()\n6 * 7");
  assert.deepEqual([text, Buffer.from(results[0].png, "base64").toString("latin1", 1, 4)], ["42", "PNG"]);
  const { error } = await sandbox.runCode("1 / 0");
  assert.deepEqual([error.name, error.value], ["ZeroDivisionError", "division by zero"]);
});

inSandbox("a timeout interrupts the code and keeps the context", async (sandbox) => {
  await sandbox.runCode("kept = 7");
  await assert.rejects(sandbox.runCode("while True: pass", { timeoutMs: 500 }), { name: "TimeoutError" });
  assert.equal((await sandbox.runCode("kept")).text, "7");
});

inSandbox("a context is made, restarted and removed", async (sandbox) => {
  const context = await sandbox.createCodeContext({ cwd: "/tmp" });
  const isListed = async () => (await sandbox.listCodeContexts()).some(({ id }) => id === context.id);
  assert.equal((await sandbox.runCode("import os; os.getcwd()", { context })).text, "/tmp");
  await sandbox.restartCodeContext(context);
  assert.equal((await sandbox.runCode("os", { context })).error.name, "NameError");
  assert.equal(await isListed(), true);
  await sandbox.removeCodeContext(context);
  assert.equal(await isListed(), false);
});
