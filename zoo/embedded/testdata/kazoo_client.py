"""Uses kazoo and its recipes against the server named by the first argument."""

import queue
import sys

from kazoo.client import KazooClient
from kazoo.exceptions import BadVersionError, NoAuthError, RolledBackError
from kazoo.security import make_digest_acl

a = KazooClient(sys.argv[1], auth_data=[("digest", "app:secret")])
b = KazooClient(sys.argv[1])
a.start(timeout=30)
b.start(timeout=30)

path, stat = a.create("/app/n-", b"one", ephemeral=True, sequence=True, makepath=True, include_data=True)
assert (path, stat.ephemeralOwner) == ("/app/n-0000000000", a.client_id[0])
events = queue.Queue()
assert b.get_children("/app", watch=events.put) == ["n-0000000000"]

transaction = a.transaction()
transaction.create("/never")
transaction.check("/app", 7)
assert [type(result) for result in transaction.commit()] == [RolledBackError, BadVersionError]

a.create("/private", acl=[make_digest_acl("app", "secret", all=True)])
assert a.get("/private")[0] == b""
try:
    b.get("/private")
    sys.exit("read a private node")
except NoAuthError:
    pass

counter = a.Counter("/counter")
counter += 3
assert b.Counter("/counter").value == 3
a.LockingQueue("/queue").put_all([b"x", b"y"])
assert b.LockingQueue("/queue").get(timeout=30) == b"x"
assert a.server_version() >= (3, 5)

assert a.Lock("/lock").acquire(timeout=30)
assert not b.Lock("/lock").acquire(blocking=False)
a.stop()
assert b.Lock("/lock").acquire(timeout=30)
assert events.get(timeout=30).type == "CHILD"
b.create("/done", b"by kazoo")
b.stop()
