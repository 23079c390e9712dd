"""Sandboxes and templates that start from an OCI image."""

from pathlib import Path

import pytest
from servers import IMAGE
from support import Sdk, output

pytestmark = pytest.mark.usefixtures("with_image")

# Its script gives a file to a new account, as those of many real packages do.
PACKAGE = {
    "DEBIAN/control": "Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: made up\n",
    "DEBIAN/postinst": "#!/bin/sh -e\nuseradd --system greeter\nchown greeter /usr/bin/greet\n",
    "usr/bin/greet": "#!/bin/sh\necho hello\n",
}


def test_a_sandbox_has_the_images_system_and_the_usual_account(sdk: Sdk) -> None:
    sandbox = sdk.Interpreter.create("debian")
    assert output(sandbox, "whoami; pwd; sudo whoami") == "user\n/home/user\nroot\n"
    # The host's system has git, and the image has not.
    assert (sandbox.files.exists("/usr/bin/apt-get"), sandbox.files.exists("/usr/bin/git")) == (True, False)
    assert sandbox.run_code("6 * 7").text == "42"


def test_a_build_installs_a_system_package(sdk: Sdk, tmp_path: Path) -> None:
    for name, text in PACKAGE.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    template = (
        sdk.Template(file_context_path=tmp_path)
        .from_image(IMAGE)
        .copy(".", "/tmp/greet", mode=0o755)
        .run_cmd("dpkg-deb --root-owner-group --build /tmp/greet")
        .run_cmd("rm --force /etc/apt/sources.list /etc/apt/sources.list.d/*", user="root")
        .apt_install("/tmp/greet.deb")
    )
    sdk.Template.build(template, "greeter")
    assert output(sdk.Sandbox.create("greeter"), "greet") == "hello\n"
    assert not sdk.Sandbox.create("debian").files.exists("/usr/bin/greet")


def test_what_is_removed_from_an_image_stays_removed_in_a_fork(sdk: Sdk) -> None:
    sandbox = sdk.Sandbox.create("debian")
    sandbox.commands.run("sudo rm -r /etc/debian_version /etc/apt && sudo mkdir /etc/apt")
    [fork] = sandbox.fork()
    assert "debian_version" not in output(fork, "ls /etc").split()
    assert fork.files.list("/etc/apt") == []
