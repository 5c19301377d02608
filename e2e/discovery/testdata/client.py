"""Calls xds:///greeter in a loop, and prints the server's address or the error of each call."""
import time

import grpc

say_hello = grpc.insecure_channel("xds:///greeter").unary_unary("/greeter.Greeter/SayHello")
while True:
    try:
        # The reply has only field 2, the address, after a tag byte and a length byte.
        print("server", say_hello(b"", timeout=60, metadata=[("x-user", "alice")])[2:].decode(), flush=True)
    except grpc.RpcError as error:
        print("error", error.code(), error.details(), flush=True)
    time.sleep(0.005)
