"""Writes an OCI layout: image.py DIRECTORY TAG LAYERS.

LAYERS is JSON: for each layer, a list of entries. An entry is [path, kind, value], where the kind is
file, zeroes, copy, directory, link, hard or device. A tag that is there already is kept.
"""

import gzip
import hashlib
import io
import json
import platform
import sys
import tarfile
from pathlib import Path
from typing import Any

TYPE = "application/vnd.oci.image"


def layer(entries: list[list[Any]]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, kind, value in entries:
            entry, content = tarfile.TarInfo(path), b""
            entry.mode, entry.uid, entry.mtime = 0o755, 1234, 1_000_000_000
            if kind in ("link", "hard"):
                entry.type, entry.linkname = tarfile.SYMTYPE if kind == "link" else tarfile.LNKTYPE, value
            elif kind == "directory":
                entry.type, entry.mode = tarfile.DIRTYPE, value
            elif kind == "device":
                entry.type, (entry.devmajor, entry.devminor) = tarfile.CHRTYPE, value
            elif kind == "zeroes":
                content = bytes(value)
            else:
                content = Path(value).read_bytes() if kind == "copy" else value.encode()
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


def digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def main(directory: Path, tag: str, layers: list[bytes]) -> None:
    def blob(kind: str, content: bytes) -> dict[str, Any]:
        (directory / "blobs" / digest(content).replace(":", "/")).write_bytes(content)
        return {"mediaType": f"{TYPE}.{kind}", "digest": digest(content), "size": len(content)}

    def document(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
        return blob(f"{kind}.v1+json", json.dumps(fields).encode())

    def manifest(architecture: str, layers: list[bytes]) -> dict[str, Any]:
        system = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [digest(each) for each in layers]}
        settings = {"Env": ["PATH=/bin:/opt/tool/bin", "FROM_IMAGE=yes"]}
        fields = {
            "schemaVersion": 2,
            "mediaType": f"{TYPE}.manifest.v1+json",
            "config": document("config", {**system, "rootfs": rootfs, "config": settings}),
            "layers": [blob("layer.v1.tar+gzip", gzip.compress(each, 1, mtime=0)) for each in layers],
        }
        return {**document("manifest", fields), "platform": system}

    (directory / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    ours = "arm64" if platform.machine() == "aarch64" else "amd64"
    # The image for another machine comes first.
    both = [manifest("s390x", [layer([["wrong", "file", ""]])]), manifest(ours, layers)]
    inner = document("index", {"schemaVersion": 2, "mediaType": f"{TYPE}.index.v1+json", "manifests": both})
    path = directory / "index.json"
    index = json.loads(path.read_text()) if path.exists() else {"schemaVersion": 2, "manifests": []}
    index["manifests"].append({**inner, "annotations": {"org.opencontainers.image.ref.name": tag}})
    path.write_text(json.dumps(index))
    (directory / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


main(Path(sys.argv[1]), sys.argv[2], [layer(entries) for entries in json.loads(sys.argv[3])])
