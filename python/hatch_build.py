"""Generates `sublet.v1` from the repository's .proto files while a wheel is built."""

import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        # Generated code refuses a runtime older than its generator, so ask for what that asks for.
        needs = requires("grpcio-tools") or []
        metadata["dependencies"] = [it for it in needs if it.startswith(("grpcio", "protobuf"))]


class Generate(BuildHookInterface):  # type: ignore[type-arg]  # Its parameters differ by version.
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        proto = Path(self.root).parent / "proto"
        files = sorted(proto.glob("sublet/v1/*.proto"))
        if not files:
            raise FileNotFoundError(f"{proto} has no .proto files; build from the whole repository")
        self.out = TemporaryDirectory()
        flags = [f"--{kind}_out={self.out.name}" for kind in ("python", "pyi", "grpc_python")]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{proto}"]
        subprocess.run([*protoc, *flags, *files], check=True)
        package = Path(self.out.name, "sublet", "v1")
        (package / "__init__.py").touch()
        build_data["force_include"][str(package)] = "sublet/v1"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.out.cleanup()
