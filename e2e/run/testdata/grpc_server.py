"""Serves /test.Server/GetPID, whose response is a google.protobuf.StringValue."""

import os
import time
from concurrent import futures

import grpc


def get_pid(request, context):
    time.sleep(0.01)
    pid = str(os.getpid()).encode()
    return bytes([0x0A, len(pid)]) + pid


handler = grpc.method_handlers_generic_handler("test.Server", {"GetPID": grpc.unary_unary_rpc_method_handler(get_pid)})
server = grpc.server(futures.ThreadPoolExecutor(8), handlers=[handler])
server.add_insecure_port("127.0.0.1:" + os.environ["PORT"])
server.start()
server.wait_for_termination()
