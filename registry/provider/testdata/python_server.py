"""A gRPC server that follows docs/load-reports.md, without generated code.

Usage: python_server.py ZOOKEEPER SERVICE. It serves until its input closes.
It omits the decay of an idle server's statistics.
"""

import asyncio
import json
import sys
import time

import grpc
from kazoo.client import KazooClient


def encode_varint(n):
    return bytes([n]) if n < 0x80 else bytes([n & 0x7F | 0x80]) + encode_varint(n >> 7)


class Server:
    in_flight = 0
    latency = 0.0  # seconds
    errors = 0.0

    def encode_report(self):
        return (
            b"\x08" + encode_varint(self.in_flight)
            + b"\x10" + encode_varint(round(self.latency * 1e6))
            + b"\x18" + encode_varint(round(self.errors * 1000))
        )

    async def probe(self, requests, context):
        async for _ in requests:
            yield self.encode_report()

    async def work(self, request, context):
        """Takes 5 ms, and fails unless the request is empty."""
        start = time.monotonic()
        self.in_flight += 1
        try:
            await asyncio.sleep(0.005)
        finally:
            self.in_flight -= 1
        failed = bool(request)
        self.errors += (failed - self.errors) / 32
        if failed:
            context.set_code(grpc.StatusCode.INTERNAL)
        else:
            duration = time.monotonic() - start
            typical = self.latency or duration
            self.latency = typical + (min(duration, 3 * typical) - typical) / 32
        context.set_trailing_metadata([("usher-load-bin", self.encode_report())])
        return b""


async def main(zookeeper, service):
    load, server = Server(), grpc.aio.server()
    server.add_generic_rpc_handlers([
        grpc.method_handlers_generic_handler(
            "usher.v1.Load", {"Probe": grpc.stream_stream_rpc_method_handler(load.probe)}),
        grpc.method_handlers_generic_handler(
            "grpc.testing.TestService", {"UnaryCall": grpc.unary_unary_rpc_method_handler(load.work)}),
    ])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()

    zk = KazooClient(zookeeper)
    zk.start()
    instance = {"address": f"127.0.0.1:{port}", "protocol": "grpc", "probe": True}
    zk.create(f"/servers/{service}/python-", json.dumps(instance).encode(), ephemeral=True, sequence=True, makepath=True)

    await asyncio.to_thread(sys.stdin.read)
    zk.stop()
    await server.stop(grace=None)  # ends the probe streams too


asyncio.run(main(*sys.argv[1:]))
