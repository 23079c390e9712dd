"""Files, watches and signed URLs."""

import io
import random
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime

import e2b
import httpx
import pytest
from e2b import FileNotFoundException, FileType, InvalidArgumentException, Sandbox
from servers import Server
from support import Sdk, eventually, not_in_older_sdk, output

NOISE = random.Random(0).randbytes(300_000)


class Watch:
    """The sync API polls for events, and the async API is called with each."""

    def __init__(self, sdk: Sdk, sandbox: Sandbox, path: str, **options: bool) -> None:
        self.events: list[e2b.FilesystemEvent] = []
        self.polls = not sdk.is_async
        callback = {} if self.polls else {"on_event": self.events.append}
        self.handle = sandbox.files.watch_dir(path, **callback, **options)

    def seen(self) -> list[tuple[str, str]]:
        if self.polls:
            self.events += self.handle.get_new_events()
        return [(event.type.value, event.name) for event in self.events]

    def until(self, kind: str, name: str) -> list[tuple[str, str]]:
        eventually(lambda: (kind, name) in self.seen())
        return self.seen()


def test_what_is_written_is_read_back_in_each_format(sandbox: Sandbox) -> None:
    written = sandbox.files.write("new/dir/ü ?#.txt", "grüße\n")
    assert (written.name, written.type) == ("ü ?#.txt", FileType.FILE)
    assert written.path == "/home/user/new/dir/ü ?#.txt"
    assert sandbox.files.read(written.path) == output(sandbox, "cat new/dir/*") == "grüße\n"
    assert sandbox.files.read(written.path, format="bytes") == "grüße\n".encode()
    assert b"".join(sandbox.files.read(written.path, format="stream")) == "grüße\n".encode()


@pytest.mark.parametrize(
    ("use_octet_stream", "gzip"),
    [(False, False), (True, False), (True, True)],
    ids=["form", "octets", "gzip"],
)
def test_each_kind_of_upload_keeps_every_byte(sandbox: Sandbox, gzip: bool, use_octet_stream: bool) -> None:
    for data in [NOISE, io.BytesIO(NOISE)]:
        sandbox.files.write("noise", data, gzip=gzip, use_octet_stream=use_octet_stream)
        assert sandbox.files.read("noise", format="bytes", gzip=gzip) == NOISE
        sandbox.files.write("noise", b"", gzip=gzip, use_octet_stream=use_octet_stream)
        assert sandbox.files.read("noise", format="bytes", gzip=gzip) == b""


@not_in_older_sdk
def test_an_upload_can_come_in_pieces(sdk: Sdk, sandbox: Sandbox) -> None:
    async def pieces() -> AsyncIterator[bytes]:
        yield NOISE
        yield b"end"

    sandbox.files.write("noise", pieces() if sdk.is_async else iter([NOISE, b"end"]))
    assert sandbox.files.read("noise", format="bytes") == NOISE + b"end"


def test_a_download_can_be_left_unfinished(sandbox: Sandbox) -> None:
    sandbox.commands.run("head -c 20M /dev/zero >big")
    with sandbox.files.read("big", format="stream") as stream:
        assert set(next(iter(stream))) == {0}
    assert sandbox.files.get_info("big").size == 20 << 20


@pytest.mark.parametrize("use_octet_stream", [False, True], ids=["form", "octets"])
def test_several_files_are_written_at_once(sandbox: Sandbox, use_octet_stream: bool) -> None:
    files = [{"path": "a", "data": "1"}, {"path": "b/c", "data": b"2"}, {"path": "/tmp/d", "data": "3"}]
    written = sandbox.files.write_files(files, use_octet_stream=use_octet_stream)
    assert [each.path for each in written] == ["/home/user/a", "/home/user/b/c", "/tmp/d"]
    assert output(sandbox, "cat a b/c /tmp/d") == "123"


def test_a_relative_path_starts_at_the_accounts_home(sandbox: Sandbox) -> None:
    assert sandbox.files.write("note", "root's", user="root").path == "/root/note"
    assert sandbox.files.write("~/note", "user's").path == "/home/user/note"
    assert (sandbox.files.read("note", user="root"), sandbox.files.read("note")) == ("root's", "user's")
    with pytest.raises(e2b.AuthenticationException, match="invalid username: 'ann'"):
        sandbox.files.read("note", user="ann")


def test_a_missing_file_is_not_found_by_any_call(sandbox: Sandbox) -> None:
    files = sandbox.files
    for call in [files.read, files.get_info, files.list, lambda path: files.rename(path, "other")]:
        with pytest.raises(FileNotFoundException, match="/home/user/absent"):
            call("absent")
    files.remove("absent")
    assert (files.exists("absent"), files.exists("/home/user")) == (False, True)


def test_a_directory_is_not_taken_for_a_file(sandbox: Sandbox) -> None:
    sandbox.files.write("dir/file", "text")
    for call in [sandbox.files.read, lambda path: sandbox.files.write(path, "text")]:
        with pytest.raises(InvalidArgumentException, match="is a directory"):
            call("dir")
    with pytest.raises(InvalidArgumentException, match="is not a directory"):
        sandbox.files.list("dir/file")


def test_an_entry_tells_what_stat_does(sandbox: Sandbox) -> None:
    sandbox.files.write("dir/file", "12345")
    sandbox.commands.run("touch -d @1000000000 dir/file; ln -s dir/file link")
    file, directory, link = map(sandbox.files.get_info, ["dir/file", "dir", "link"])
    assert (file.name, file.path, file.type, file.size) == ("file", "/home/user/dir/file", FileType.FILE, 5)
    assert (file.mode, file.permissions, file.owner, file.group) == (0o644, "-rw-r--r--", "user", "user")
    assert file.modified_time == datetime.fromtimestamp(1_000_000_000, UTC)
    assert (directory.type, directory.mode, directory.permissions) == (FileType.DIR, 0o755, "drwxr-xr-x")
    assert (link.symlink_target, file.symlink_target) == ("/home/user/dir/file", None)


def test_a_listing_is_in_order_and_as_deep_as_is_asked(sandbox: Sandbox) -> None:
    sandbox.commands.run("mkdir -p top/b/d && touch top/{c,a,b/d/e}")

    def names(**options: int) -> list[str]:
        return [each.path.removeprefix("/home/user/top/") for each in sandbox.files.list("top", **options)]

    assert names() == ["a", "b", "c"]
    assert names(depth=2) == ["a", "b", "b/d", "c"]
    assert names(depth=9) == ["a", "b", "b/d", "b/d/e", "c"]


def test_a_directory_is_made_moved_and_removed_with_its_contents(sandbox: Sandbox) -> None:
    assert [sandbox.files.make_dir("old/deep") for _ in range(2)] == [True, False]
    sandbox.files.write("old/deep/file", "moved")
    moved = sandbox.files.rename("old", "new/place")
    assert (moved.path, moved.type) == ("/home/user/new/place", FileType.DIR)
    assert sandbox.files.read("new/place/deep/file") == "moved"
    sandbox.files.remove("new")
    assert (sandbox.files.exists("old"), sandbox.files.exists("new")) == (False, False)


def test_a_move_that_must_copy_replaces_only_what_a_rename_would(sandbox: Sandbox) -> None:
    sandbox.commands.run("mkdir /dev/shm/from full; echo a >/dev/shm/from/file; echo b >full/file")
    sandbox.commands.run("ln -s /dev/shm/from link")
    for taken in ("full", "link"):
        with pytest.raises(e2b.SandboxException, match="cannot move"):
            sandbox.files.rename("/dev/shm/from", taken)
    sandbox.files.rename("/dev/shm/from", "free")
    assert output(sandbox, "cat free/file full/file; ls -A /dev/shm; find . -name '.moving*'") == "a\nb\n"


def test_an_upload_that_is_not_gzip_leaves_the_file_as_it_was(sandbox: Sandbox, server: Server) -> None:
    sandbox.files.write("file", "kept")
    headers = {"Content-Encoding": "gzip", "Content-Type": "application/octet-stream"}
    answer = server.http.post(sandbox.upload_url("file"), content=b"this is plain text", headers=headers)
    assert answer.status_code == 400
    assert sandbox.files.read("file") == "kept"


def test_metadata_follows_a_file_until_it_is_overwritten(sandbox: Sandbox) -> None:
    metadata = {"by": "ann", "why": "a test"}
    assert sandbox.files.write("dir/a", "text", metadata=metadata).metadata == metadata
    assert sandbox.files.rename("dir/a", "dir/b").metadata == metadata
    assert [each.metadata for each in sandbox.files.list("dir")] == [metadata]
    assert sandbox.files.write("dir/b", "other").metadata is None
    assert sandbox.files.get_info("dir/b").metadata is None


def test_a_watch_reports_each_kind_of_change_in_order(sdk: Sdk, sandbox: Sandbox) -> None:
    sandbox.files.make_dir("dir/below")
    watch = Watch(sdk, sandbox, "dir")
    sandbox.commands.run("touch below/unseen; echo text >a; chmod 600 a; mv a b; rm b", cwd="dir")
    expected = [("create", "a"), ("write", "a"), ("chmod", "a"), ("rename", "a"), ("create", "b")]
    assert watch.until("remove", "b") == [*expected, ("remove", "b")]
    watch.handle.stop()


def test_an_upload_is_three_events_as_clients_of_e2b_expect(sdk: Sdk, sandbox: Sandbox) -> None:
    watch = Watch(sdk, sandbox, "/home/user")
    sandbox.files.write("file", "text")
    assert watch.until("write", "file") == [("create", "file"), ("chmod", "file"), ("write", "file")]
    watch.handle.stop()


def test_a_recursive_watch_follows_new_directories_and_gives_entries(sdk: Sdk, sandbox: Sandbox) -> None:
    watch = Watch(sdk, sandbox, "/home/user", recursive=True, include_entry=True)
    sandbox.files.write("new/deep/file", "text")
    seen = watch.until("create", "new/deep/file")
    entry = watch.events[seen.index(("create", "new/deep/file"))].entry
    assert (seen[0], entry.path, entry.type) == (("create", "new"), "/home/user/new/deep/file", FileType.FILE)
    watch.handle.stop()


def test_only_a_directory_can_be_watched(sdk: Sdk, sandbox: Sandbox) -> None:
    sandbox.files.write("dir/file", "text")
    with pytest.raises(FileNotFoundException):
        Watch(sdk, sandbox, "absent")
    with pytest.raises(InvalidArgumentException, match="is not a directory"):
        Watch(sdk, sandbox, "dir/file")
    Watch(sdk, sandbox, "dir").handle.stop()


def test_a_signed_url_needs_no_key_and_finds_its_own_sandbox(sdk: Sdk, server: Server) -> None:
    sandboxes = [sdk.Sandbox.create() for _ in range(2)]
    for sandbox in sandboxes:
        url = sandbox.upload_url("id", use_signature_expiration=600)
        answer = server.http.post(url, files={"file": sandbox.sandbox_id.encode()})
        assert answer.json() == [{"name": "id", "path": "/home/user/id", "type": "file"}]
    for sandbox in sandboxes:
        assert server.http.get(sandbox.download_url("id")).text == sandbox.sandbox_id


def test_a_signed_url_is_good_for_one_path_one_verb_and_a_while(sandbox: Sandbox, server: Server) -> None:
    sandbox.files.write_files([{"path": "shared", "data": "yes"}, {"path": "private", "data": "no"}])
    url = sandbox.download_url("shared", use_signature_expiration=600)
    for answer, why in [
        (server.http.get(url.replace("shared", "private")), "invalid signature"),
        (server.http.post(url, files={"file": b"changed"}), "invalid signature"),
        (server.http.get(sandbox.download_url("shared", None, -600)), "signature is already expired"),
    ]:
        assert (answer.status_code, answer.json()) == (401, {"code": 401, "message": why})
    assert server.http.get(url).text == "yes"


def test_a_signed_url_stops_working_when_it_expires(sandbox: Sandbox, server: Server) -> None:
    sandbox.files.write("note", "text")
    url = httpx.URL(sandbox.download_url("note", use_signature_expiration=3))
    assert server.http.get(url).text == "text"
    expiry = int(url.params["signature_expiration"])
    time.sleep(max(0, expiry + 1 - time.time()))
    assert server.http.get(url).json() == {"code": 401, "message": "signature is already expired"}
    lengthened = url.copy_set_param("signature_expiration", expiry + 600)
    assert server.http.get(lengthened).json() == {"code": 401, "message": "invalid signature"}
