"""Building templates, and their tags."""

import json
import zipfile
from pathlib import Path

import e2b
import pytest
from e2b import BuildException, Sandbox, TemplateBuildStatus
from e2b.template.main import TemplateBuilder
from support import ECHO_PROGRAM, Sdk, eventually, not_in_older_sdk, output, pages


def built(sdk: Sdk, template: e2b.TemplateClass) -> Sandbox:
    return sdk.Sandbox.create(sdk.Template.build(template, "built").template_id)


def writing(sdk: Sdk, text: str) -> TemplateBuilder:
    return sdk.Template().from_base_image().run_cmd(f"printf {text} >/home/user/note")


def test_steps_leave_their_files_variables_directory_and_user(sdk: Sdk) -> None:
    template = (
        sdk.Template()
        .skip_cache()
        .from_base_image()
        .set_envs({"COLOUR": "teal", "PATH": "/app/bin:$PATH"})
        .set_workdir("/app")
        .run_cmd("whoami >first")
        .run_cmd("whoami >second", user="root")
        .skip_cache()
        .set_user("root")
        .run_cmd(["whoami >third", "echo $COLOUR >>third"])
    )
    sandbox = built(sdk, template)
    assert output(sandbox, "cat first second third").split() == ["user", "root", "root", "teal"]
    assert output(sandbox, "whoami; pwd; echo $COLOUR ${PATH%%:*}") == "root\n/app\nteal /app/bin\n"
    assert not sdk.Sandbox.create().files.exists("/app")


def test_files_directories_and_globs_are_copied(sdk: Sdk, context: Path) -> None:
    template = (
        sdk.Template(file_context_path=context)
        .from_base_image()
        .set_workdir("/app")
        .copy("one.txt", "renamed", mode=0o600)
        .copy("one.txt", "/app/into/")
        .copy("*.txt", "glob/")
        .copy("tree", "whole")
        .copy("tree/*", "contents")
        .copy_items([{"src": "tree/link", "dest": "resolved", "resolveSymlinks": True}])
    )
    sandbox = built(sdk, template)
    tree = ["deep/leaf.txt", "link->top.txt", "top.txt"]
    assert sorted(output(sandbox, r"find * -type f -print -o -type l -printf '%p->%l\n'").split()) == [
        *(f"contents/{name}" for name in tree),
        *["glob/one.txt", "glob/two.txt", "into/one.txt", "renamed", "resolved"],
        *(f"whole/{name}" for name in tree),
    ]
    assert output(sandbox, "cat renamed resolved; stat -c %a renamed") == "one.txt\ntree/top.txt\n600\n"


def test_files_are_made_linked_renamed_and_removed(sdk: Sdk) -> None:
    author = "-c user.name=Ann -c user.email=ann@site.test"
    template = (
        sdk.Template()
        .from_base_image()
        .make_dir(["/app/old", "/app/gone"], mode=0o700)
        .rename("/app/old", "/app/new")
        .make_symlink("new", "/app/link")
        .remove("/app/gone", recursive=True)
        .run_cmd(["git init /tmp/origin", "cd /tmp/origin", f"git {author} commit --allow-empty -m a"])
        .git_clone("/tmp/origin", "/app/clone")
    )
    shown = output(built(sdk, template), "ls; stat -Lc %a link; git -C clone log --format=%s", cwd="/app")
    assert shown.split() == ["clone", "link", "new", "700", "a"]


def test_a_package_that_pip_installs_can_be_imported(sdk: Sdk, tmp_path: Path) -> None:
    wheel = "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(tmp_path / wheel, "w") as archive:
        archive.writestr("tiny.py", "ANSWER = 42")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    template = sdk.Template(file_context_path=tmp_path).from_base_image().copy(wheel, "/tmp/")
    sandbox = built(sdk, template.pip_install(["--no-index", f"/tmp/{wheel}"]))
    assert output(sandbox, "python3 -c 'import tiny; print(tiny.ANSWER)'") == "42\n"


def test_other_package_managers_are_run_as_the_right_user(sdk: Sdk, tmp_path: Path) -> None:
    (tmp_path / "stand-in").write_text('#!/bin/sh\necho "$(whoami) ${0##*/} $*" >>/tmp/calls\n')
    template = sdk.Template(file_context_path=tmp_path).from_base_image().set_envs({"PATH": "/app:$PATH"})
    for name in ["apt-get", "npm", "bun"]:
        template = template.copy("stand-in", f"/app/{name}", mode=0o755)
    sandbox = built(sdk, template.apt_install("a").npm_install("b", g=True).bun_install("c"))
    calls = [
        "root apt-get update",
        "root apt-get install -y a",
        "root npm install -g b",
        "user bun install c",
    ]
    assert sandbox.files.read("/tmp/calls").splitlines() == calls


def test_a_dockerfile_is_built(sdk: Sdk, context: Path) -> None:
    lines = ["FROM e2bdev/base", "ENV COLOUR=teal", "WORKDIR /app", "COPY one.txt .", "RUN whoami >by"]
    sandbox = built(sdk, sdk.Template(file_context_path=context).from_dockerfile("\n".join(lines)))
    assert output(sandbox, "cat one.txt by; whoami; echo $COLOUR") == "one.txt\nroot\nuser\nteal\n"


def test_a_template_builds_on_another_and_outlives_it(sdk: Sdk) -> None:
    sdk.Template.build(writing(sdk, "old").set_envs({"COLOUR": "teal"}).run_cmd("touch gone"), "parent")
    child = sdk.Template().from_template("parent").run_cmd("printf +$COLOUR >>note; rm gone")
    sdk.Template.build(child, "child")
    sdk.Template.build(writing(sdk, "new"), "parent")
    assert output(sdk.Sandbox.create("child"), "ls; cat note") == "note\nold+teal"


def test_a_sandbox_is_handed_over_once_its_start_command_is_ready(sdk: Sdk, tmp_path: Path) -> None:
    (tmp_path / "echo.py").write_text(ECHO_PROGRAM)
    checks = [
        e2b.wait_for_port(8000),
        e2b.wait_for_url("http://127.0.0.1:8000"),
        e2b.wait_for_process("python3"),
        e2b.wait_for_file("echo.py"),
    ]
    template = sdk.Template(file_context_path=tmp_path).from_base_image().copy("echo.py", "echo.py")
    ready = " && ".join(check.get_cmd() for check in checks)
    sandbox = built(sdk, template.set_start_cmd("sleep 0.3; python3 echo.py 8000", ready))
    assert json.loads(output(sandbox, "curl -sS http://127.0.0.1:8000/up"))["path"] == "/up"


def test_a_ready_command_needs_no_start_command(sdk: Sdk) -> None:
    template = sdk.Template().from_base_image().set_ready_cmd("echo try >>tries; [ $(wc -l <tries) = 3 ]")
    assert built(sdk, template).files.read("tries") == "try\n" * 3


def test_a_start_command_that_fails_fails_the_build(sdk: Sdk) -> None:
    template = sdk.Template().from_base_image().set_start_cmd("echo no config; exit 3", "false")
    with pytest.raises(BuildException, match="start command failed .*3.*: no config"):
        sdk.Template.build(template, "broken")


def test_a_failed_step_is_named_and_leaves_the_last_good_build(sdk: Sdk) -> None:
    sdk.Template.build(writing(sdk, "good"), "app")
    log = []
    with pytest.raises(BuildException, match="failed to run command 'echo why; exit 3': exit status 3"):
        sdk.Template.build(writing(sdk, "bad").run_cmd("echo why; exit 3"), "app", on_build_logs=log.append)
    assert "why" in [entry.message for entry in log]
    assert sdk.Sandbox.create("app").files.read("note") == "good"


def test_a_step_of_an_unknown_user_fails(sdk: Sdk) -> None:
    why = "failed to run command 'id': command failed: unauthenticated: invalid username: 'ann'"
    with pytest.raises(BuildException, match=why):
        sdk.Template.build(sdk.Template().from_base_image().run_cmd("id", user="ann"), "app")


def test_an_image_is_not_pulled_without_a_network(sdk: Sdk, site_port: int) -> None:
    image = f"site.test:{site_port}/app:1"
    with pytest.raises(BuildException, match=f"cannot pull {image}: denied"):
        sdk.Template.build(sdk.Template().from_image(image), "app")


def test_the_shorthands_for_images_name_them(sdk: Sdk) -> None:
    """These are not built, since each would be pulled from a public registry."""
    names = {"arch": "archlinux", "bun": "oven/bun"}
    for kind in ["debian", "ubuntu", "fedora", "alpine", "arch", "python", "node", "bun"]:
        template, image = getattr(sdk.Template(), f"from_{kind}_image")("1"), f"{names.get(kind, kind)}:1"
        assert json.loads(sdk.Template.to_json(template))["fromImage"] == image
        assert sdk.Template.to_dockerfile(template) == f"FROM {image}\n"


def test_a_build_in_the_background_is_followed_by_its_status(sdk: Sdk) -> None:
    def status(build: e2b.BuildInfo, **options: int) -> e2b.TemplateBuildStatusResponse:
        return sdk.Template.get_build_status(build, **options)

    endless = sdk.Template.build_in_background(writing(sdk, "a").run_cmd("sleep 600"), "endless")
    brief = sdk.Template.build_in_background(writing(sdk, "a").run_cmd("echo said"), "brief")
    eventually(lambda: status(brief).status == TemplateBuildStatus.READY)
    assert status(endless).status == TemplateBuildStatus.BUILDING
    lines = [entry.message for entry in status(brief).log_entries]
    assert lines[-3:-1] == ["[2/2] RUN echo said", "said"]
    assert [entry.message for entry in status(brief, logs_offset=2).log_entries] == lines[2:]


def test_a_templates_size_is_its_sandboxes(sdk: Sdk) -> None:
    build = sdk.Template.build(writing(sdk, "a"), "small", cpu_count=1, memory_mb=256)
    info = sdk.Sandbox.create("small").get_info()
    assert (info.template_id, info.name, info.cpu_count, info.memory_mb) == (
        build.template_id,
        "small",
        1,
        256,
    )


def test_a_tag_names_one_build_until_it_is_moved_or_removed(sdk: Sdk) -> None:
    first = sdk.Template.build(writing(sdk, "first"), "app:v1")
    second = sdk.Template.build(writing(sdk, "second"), "app", tags=["v2", "stable"])
    assert sdk.Sandbox.create("app:stable").files.read("note") == "second"
    assert sdk.Template.assign_tags("app:v1", "stable") == e2b.TemplateTagInfo(first.build_id, ["stable"])
    assert sdk.Sandbox.create("app:stable").files.read("note") == "first"
    sdk.Template.remove_tags("app", "v1")
    tags = {each.tag: each.build_id for each in sdk.Template.get_tags(first.template_id)}
    assert tags == {"stable": first.build_id, "v2": second.build_id}
    with pytest.raises(e2b.SandboxException, match="404: tag 'v1' of template 'app' not found"):
        sdk.Sandbox.create("app:v1")
    with pytest.raises(e2b.TemplateException, match="400: Invalid name or tag"):
        sdk.Template.assign_tags("app:v2", ":v3")


def test_a_template_exists_once_it_is_built(sdk: Sdk) -> None:
    assert (sdk.Template.exists("base"), sdk.Template.exists("app")) == (True, False)
    sdk.Template.build(writing(sdk, "a"), "app")
    assert (sdk.Template.exists("app"), sdk.Template.alias_exists("app")) == (True, True)


def test_the_operators_templates_cannot_be_replaced(sdk: Sdk) -> None:
    with pytest.raises(BuildException, match="403: the template 'base' is the operator's"):
        sdk.Template.build(writing(sdk, "a"), "base")
    assert not sdk.Sandbox.create("base").files.exists("note")


@not_in_older_sdk
def test_templates_and_their_builds_are_listed_until_they_are_deleted(sdk: Sdk) -> None:
    def builds(**options: object) -> list[list[str]]:
        return [
            [each.build_id for each in page] for page in pages(sdk.Template.list_builds("app", **options))
        ]

    first, second = (sdk.Template.build(writing(sdk, "a"), name) for name in ["app:v1", "app"])
    sdk.Sandbox.create("app")
    info = sdk.Template.get_info("app")
    assert (info.template_id, info.names, info.public) == (first.template_id, ["app"], False)
    assert (info.build_count, info.spawn_count, info.default_build.build_id) == (2, 1, second.build_id)
    assert builds(limit=1) == [[second.build_id], [first.build_id]]
    assert builds(tags=["v1"]) == [[first.build_id]]
    assert builds(statuses=[TemplateBuildStatus.ERROR]) == [[]]
    names = [each.names for [each] in pages(sdk.Template.list(limit=1))]
    assert sorted(names) == [["app"], ["base"], ["code-interpreter-v1"]]
    assert [sdk.Template.delete("app") for _ in range(2)] == [True, False]
    with pytest.raises(e2b.TemplateNotFoundException):
        sdk.Template.get_info("app")
