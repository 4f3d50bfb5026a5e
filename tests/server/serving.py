"""A running `lensing serve`, and a plain client for it."""

import base64
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
LENSING = str(Path(os.environ.get("LENSING", ROOT / "target/release/lensing")).resolve())
CASES = DATA / "locate/cases"
TINY = str(DATA / "locate/tiny")
# Seconds. Only a hang takes so long.
PATIENCE = 120


def scene(number: int) -> Path:
    return DATA / f"sam3/scenes/scene-{number}.png"


def golden(number: int) -> list[dict[str, Any]]:
    """What Meta's code finds in a scene."""
    return json.loads(scene(number).with_suffix(".json").read_text())["results"]


def case(name: str) -> dict[str, Any]:
    """A question to LocateAnything, with what NVIDIA's code answers in each mode."""
    return json.loads((CASES / f"{name}.json").read_text())


def encoded(file: bytes) -> str:
    return base64.b64encode(file).decode()


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.02)


@dataclass
class Reply:
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def results(self) -> list[dict[str, Any]]:
        assert self.status == 200, self.body
        return self.json["results"]

    def is_error(self, status: int, field: str) -> bool:
        return self.status == status and self.json["field"] == field and self.json["detail"].startswith(f"{field}: ")


def reply_on(link: HTTPConnection) -> Reply:
    with closing(link):
        response = link.getresponse()
        return Reply(response.status, response.headers, response.read())


@dataclass
class Client:
    port: int

    def send(self, path: str, body: Any = None, method: str | None = None, **headers: str) -> HTTPConnection:
        link = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        link.request(method or ("GET" if body is None else "POST"), path, body, named)
        return link

    def call(self, path: str, body: Any = None, **headers: str) -> Reply:
        return reply_on(self.send(path, body, **headers))

    def predict(self, **fields: Any) -> Reply:
        """Cars in scene 1, unless `fields` say otherwise."""
        usual = {"image": encoded(scene(1).read_bytes()), "prompts": ["car"]}
        return self.call("/predict", json.dumps(usual | fields).encode())

    def locate(self, **fields: Any) -> Reply:
        """The case `point`, unless `fields` say otherwise."""
        usual = {"image": encoded((CASES / "a.png").read_bytes()), "task": "point", "queries": ["tree"]}
        return self.call("/locate", json.dumps(usual | fields).encode())

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def metric(self, name: str) -> float:
        """The sum of the samples whose line starts so."""
        lines = self.call("/metrics").body.decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"lensing_{name}"))


@dataclass
class Server(Client):
    process: subprocess.Popen[bytes]
    log: Path


@contextmanager
def serving(*flags: str, port: str | None = "0", model: str = "mini", **variables: str) -> Iterator[Server]:
    command = [LENSING, "serve", "--model", model, "--device", "cpu", *(["--port", port] if port else []), *flags]
    with tempfile.NamedTemporaryFile() as file:
        log = Path(file.name)
        process = subprocess.Popen(command, stderr=file, env=variables)
        try:
            wait_until(lambda: "Application startup complete" in log.read_text() or process.poll() is not None)
            address = re.search(r"Listening on http://127.0.0.1:(\d+)", log.read_text())
            assert address, log.read_text()
            yield Server(int(address[1]), process, log)
            assert "panicked" not in log.read_text()
        finally:
            process.kill()
            process.wait()
