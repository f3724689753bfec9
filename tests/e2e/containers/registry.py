"""A registry on loopback with one image, `tiny`, whose layer comes slowly. It prints the path of each request."""

import gzip
import hashlib
import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LAYER_DELAY_S = 6
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"


def digest(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def describe(kind: str, content: bytes) -> dict[str, object]:
    return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest(content), "size": len(content)}


archive = Path(sys.argv[2]).read_bytes()
layer = gzip.compress(archive, 1)
architecture = {"x86_64": "amd64", "aarch64": "arm64"}[sys.argv[3]]
rootfs = {"type": "layers", "diff_ids": [digest(archive)]}
settings = {"Env": ["PATH=/bin"]}
config = json.dumps(
    {"architecture": architecture, "os": "linux", "config": settings, "rootfs": rootfs}
).encode()
parts = {"config": describe("config.v1+json", config), "layers": [describe("layer.v1.tar+gzip", layer)]}
manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, **parts}).encode()
CONTENT = {
    "/v2/": b"{}",
    "/v2/tiny/manifests/latest": manifest,
    f"/v2/tiny/manifests/{digest(manifest)}": manifest,
    f"/v2/tiny/blobs/{digest(config)}": config,
    f"/v2/tiny/blobs/{digest(layer)}": layer,
}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self) -> None:
        print(self.command, self.path, flush=True)
        content = CONTENT.get(self.path, b"")
        self.send_response(200 if content else 404)
        self.send_header("Content-Type", MANIFEST_TYPE)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Docker-Content-Digest", digest(content))
        self.end_headers()

    def do_GET(self) -> None:
        content = CONTENT.get(self.path, b"")
        if content is layer:
            time.sleep(LAYER_DELAY_S)
        self.do_HEAD()
        self.wfile.write(content)


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
