"""Starts jobs through sublet's brokers, and moves to another broker when one fails.

    pip install grpcio grpcio-tools
    PYTHONPATH=proto python deploy/python/place.py --registry 127.0.0.1:7100 --org physics < ids

It reads one job id from each line, and prints the site and the broker for each.
"""

import argparse
import sys
import uuid
from pathlib import Path
from typing import Any

import grpc

PATIENCE = 1.0
TRIES = 5
CALLERS_FAULTS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.PERMISSION_DENIED)


def load(name: str) -> Any:
    """The messages and the services of one .proto file, which is sought on sys.path."""
    return grpc.protos_and_services(f"sublet/v1/{name}.proto")


jobs, _ = load("jobs")
registry, registry_grpc = load("registry")
broker, broker_grpc = load("broker")
site, site_grpc = load("site")


class Client:
    def __init__(self, registries: list[str], tls: Path | None) -> None:
        self.name = uuid.uuid4().hex
        self.tls = tls
        self.registries = [
            registry_grpc.RegistryServiceStub(self.dial(address, "registry.sublet"))
            for address in registries
        ]
        self.broker: tuple[str, Any] | None = None

    def dial(self, address: str, server_name: str) -> grpc.Channel:
        if self.tls is None:
            return grpc.insecure_channel(address)
        files = [(self.tls / name).read_bytes() for name in ("ca.pem", "key.pem", "cert.pem")]
        options = [("grpc.ssl_target_name_override", server_name)]
        return grpc.secure_channel(address, grpc.ssl_channel_credentials(*files), options)

    def ask_a_registry(self, call: str, request: Any) -> Any:
        cause = None
        for stub in self.registries:
            try:
                return getattr(stub, call)(request, timeout=PATIENCE)
            except grpc.RpcError as error:
                cause = error.details()
        raise RuntimeError(f"no broker can be had: {cause}")

    def place(self, job: Any, avoid: list[str]) -> tuple[str, Any]:
        """The broker's name, and its reply."""
        failed: list[str] = []
        for _ in range(TRIES):
            if self.broker is None:
                request = registry.PickBrokerRequest(client=self.name, avoid=failed)
                picked = self.ask_a_registry("PickBroker", request).broker
                channel = self.dial(picked.address, "broker.sublet")
                self.broker = (picked.name, broker_grpc.BrokerServiceStub(channel))
            name, stub = self.broker
            try:
                request = broker.PlaceRequest(job=job, avoid=avoid, client=self.name)
                return name, stub.Place(request, timeout=PATIENCE)
            except grpc.RpcError as error:
                if error.code() in CALLERS_FAULTS:
                    raise RuntimeError(error.details()) from error
                self.broker = None
                failed.append(name)
                self.ask_a_registry("ReportFault", registry.ReportFaultRequest(broker=name))
        raise RuntimeError(f"none of {', '.join(failed)} answers")

    def start(self, job_id: str, job: Any) -> tuple[str, str]:
        """The site that has started the job, and the broker that advised it."""
        refused: list[str] = []
        for _ in range(TRIES):
            adviser, advice = self.place(job, refused)
            if not advice.HasField("site"):
                causes = "; ".join(f"{it.site}: {it.detail}" for it in advice.refusals)
                raise RuntimeError(f"no site admits {job_id}. {causes}")
            request = site.StartJobRequest(site=advice.site.site, id=job_id, job=job)
            # If this fails the job may have started, so no other site is tried.
            with self.dial(advice.site.address, "site.sublet") as channel:
                reply = site_grpc.SiteServiceStub(channel).StartJob(request, timeout=30)
            if reply.ended:
                raise RuntimeError(f"{job_id} has run at {advice.site.site} already")
            if reply.started:
                return advice.site.site, adviser
            refused.append(advice.site.site)
        raise RuntimeError(f"{', '.join(refused)} refused {job_id}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Starts the jobs whose ids it reads.")
    parser.add_argument("--registry", action="append", required=True, metavar="ADDR")
    parser.add_argument("--org", required=True)
    parser.add_argument("--cpus", type=int, default=1)
    parser.add_argument("--tls", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    job = jobs.Job(consumer=arguments.org, cpus=arguments.cpus)
    try:
        client = Client(arguments.registry, arguments.tls)
        for job_id in filter(None, map(str.strip, sys.stdin)):
            print(job_id, *client.start(job_id, job), flush=True)
    except (OSError, RuntimeError, grpc.RpcError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
