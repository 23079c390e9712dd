import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { AuthenticationError, Sandbox, SandboxNotFoundError, Template, Volume, waitForFile } from "e2b";
import { eventually, home, output, url } from "./server.mjs";

const ids = (sandboxes) => sandboxes.map(({ sandboxId }) => sandboxId);

test("a sandbox is described, connected to and killed", async () => {
  const sandbox = await Sandbox.create({ metadata: { job: "7" }, envs: { COLOUR: "teal" } });
  const { templateId, metadata, state } = await sandbox.getInfo();
  assert.deepEqual([templateId, metadata, state], ["base", { job: "7" }, "running"]);
  assert.equal(await output(await Sandbox.connect(sandbox.sandboxId), "echo $COLOUR"), "teal\n");
  assert.equal((await sandbox.getMetrics())[0].memTotal, 2 ** 30);
  assert.deepEqual([await Sandbox.kill(sandbox.sandboxId), await Sandbox.kill(sandbox.sandboxId)], [true, false]);
  assert.equal(await sandbox.isRunning(), false);
  await assert.rejects(sandbox.getInfo(), SandboxNotFoundError);
});

test("a wrong key is an authentication error", async () => {
  await assert.rejects(Sandbox.create({ apiKey: `e2b_${"0".repeat(40)}` }), AuthenticationError);
  assert.ok(await (await Sandbox.create()).isRunning());
});

test("a list is filtered, and comes in pages", async () => {
  const metadata = { "a b&c": "d=e%20+ü/" };
  const [first, other, second] = [await Sandbox.create({ metadata }), await Sandbox.create(), await Sandbox.create({ metadata })];
  const pages = Sandbox.list({ query: { metadata }, limit: 1 });
  assert.deepEqual([ids(await pages.nextItems()), ids(await pages.nextItems())], [ids([second]), ids([first])]);
  assert.equal(pages.hasNext, false);
  await other.pause();
  assert.deepEqual(ids(await Sandbox.list({ query: { state: ["paused"] } }).nextItems()), ids([other]));
});

test("a timeout ends a sandbox, or pauses one that asks for that", async () => {
  const [ending, pausing] = [await Sandbox.create(), await Sandbox.create({ lifecycle: { onTimeout: "pause" } })];
  await pausing.files.write("note", "kept");
  await Promise.all([ending.setTimeout(1000), pausing.setTimeout(1000)]);
  await eventually(async () => (await Sandbox.list().nextItems()).map(({ state }) => state).join() === "paused");
  assert.equal(await (await pausing.connect()).files.read("note"), "kept");
});

test("snapshots and forks have the files of their moment", async () => {
  const sandbox = await Sandbox.create();
  await sandbox.files.write("note", "then");
  const { snapshotId } = await sandbox.createSnapshot({ name: "moment" });
  const [fork] = await sandbox.fork();
  await sandbox.files.write("note", "now");
  for (const copy of [fork, await Sandbox.create(snapshotId)]) assert.equal(await copy.files.read("note"), "then");
  assert.deepEqual(await sandbox.listSnapshots().nextItems(), [{ snapshotId, names: ["moment:default"] }]);
  assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false]);
});

test("a port is reached with the sandbox's token", async () => {
  const sandbox = await Sandbox.create();
  await sandbox.files.write("echo.py", fs.readFileSync(new URL("../echo.py", import.meta.url), "utf8"));
  await sandbox.commands.run("python3 echo.py 8000", { background: true });
  const target = { "E2b-Sandbox-Id": sandbox.sandboxId, "E2b-Sandbox-Port": "8000" };
  const headers = { ...target, "E2B-Traffic-Access-Token": sandbox.trafficAccessToken };
  await eventually(async () => (await fetch(url, { headers })).ok);
  assert.equal((await (await fetch(`${url}/a?b`, { headers })).json()).path, "/a?b");
  assert.equal((await fetch(url, { headers: target })).status, 403);
  assert.equal(sandbox.getHost(8000), `8000-${sandbox.sandboxId}.localhost:${new URL(url).port}`);
});

test("network rules are stored, and cannot allow what the operator has not", async () => {
  const sandbox = await Sandbox.create();
  await sandbox.updateNetwork({ denyOut: ["0.0.0.0/0"] });
  assert.deepEqual((await sandbox.getInfo()).network.denyOut, ["0.0.0.0/0"]);
  const wider = { denyOut: ["0.0.0.0/0"], allowOut: ["site.test"] };
  await assert.rejects(sandbox.updateNetwork(wider), /the operator's policy does not allow site.test/);
});

test("a template is built with files and a start command, and tagged", async () => {
  fs.mkdirSync(`${home}/context/tree`, { recursive: true });
  fs.writeFileSync(`${home}/context/tree/note`, "copied\n");
  const template = Template({ fileContextPath: `${home}/context` })
    .fromBaseImage()
    .setWorkdir("/app")
    .copy("tree", "tree")
    .setEnvs({ COLOUR: "teal" })
    .runCmd("echo $COLOUR >built")
    .setStartCmd("echo started >ready.new && mv ready.new ready", waitForFile("ready"));
  const { buildId } = await Template.build(template, "app:v1");
  assert.deepEqual(await Template.assignTags("app:v1", "stable"), { buildId, tags: ["stable"] });
  assert.equal(await output(await Sandbox.create("app:stable"), "cat tree/note built ready"), "copied\nteal\nstarted\n");
  assert.deepEqual([await Template.exists("app"), await Template.exists("absent")], [true, false]);
});

test("a failed step is named", async () => {
  await assert.rejects(Template.build(Template().fromBaseImage().runCmd("exit 3"), "broken"), /'exit 3': exit status 3/);
});

test("what is not supported says so", async () => {
  await assert.rejects(Volume.create("data"), /Cofferdam does not support POST \/volumes/);
  await assert.rejects(Sandbox.create({ network: { httpsPorts: [8443] } }), /Cofferdam does not support `httpsPorts`/);
});
