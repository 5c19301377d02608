"""Usage: register.py SERVERS ADDRESS...

Registers the addresses as greeters, with kazoo. Each line of standard input
holds a load for each address.
"""
import json
import sys

from kazoo.client import KazooClient

servers, *addresses = sys.argv[1:]
zk = KazooClient(servers)
zk.start(timeout=60)

for line in sys.stdin:
    for address, load in zip(addresses, line.split()):
        path = "/servers/greeter/" + address
        document = {"address": address, "load": int(load), "routes": ["/greeter.Greeter/"]}
        data = json.dumps(document).encode()
        if zk.exists(path):
            zk.set(path, data)
        else:
            zk.create(path, data, ephemeral=True, makepath=True)
    print("published", line.strip(), flush=True)
