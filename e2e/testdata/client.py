"""Usage: client.py ADDRESS

Calls the greeter with grpcio, and prints the outcome of each call.
"""
import sys

import grpc


def encode_message(text):
    """Encodes a protobuf message whose field 1 is text."""
    prefix, size = bytearray(b"\x0a"), len(text)
    while size > 0x7F:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes(prefix) + bytes([size]) + text


def call_greeter(channel, method, name):
    try:
        reply = channel.unary_unary("/greeter.Greeter/" + method)(encode_message(name), timeout=60)
    except grpc.RpcError as error:
        print(error, file=sys.stderr)
        return error.code().name
    return "greeted" if reply.startswith(encode_message(b"Hello, " + name)) else "wrong reply"


with grpc.insecure_channel(sys.argv[1]) as channel:
    print("small:", call_greeter(channel, "SayHello", b"Python"))
    print("large:", call_greeter(channel, "SayHello", b"0123456789" * 300_000))
    print("unknown method:", call_greeter(channel, "SayGoodbye", b"Python"))
