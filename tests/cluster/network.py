"""A network with nothing but a loopback interface. TensorFlow's servers listen on every interface that they find."""

import contextlib
import socket
import subprocess
import sys

#: Brings the interface up with SIOCSIFFLAGS, and holds the namespace until its stdin ends.
_HOLDER = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
print("up", flush=True)
sys.stdin.read()
"""
#: The options of unshare and of nsenter: for root, and for a user who may make a user namespace.
_WAYS = ((["--net"], ["--net"]), (["--net", "--map-root-user"], ["--net", "--user", "--preserve-credentials"]))


@contextlib.contextmanager
def private_network():
    """Gives the words that run a command in it. There are none where no namespace can be made."""
    for make, enter in _WAYS:
        command = ["unshare", *make, sys.executable, "-S", "-c", _HOLDER]
        try:
            holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except FileNotFoundError:
            break
        with holder:
            if holder.stdout.readline():
                yield ["nsenter", "--target", str(holder.pid), *enter]
                return
    yield []


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return ["127.0.0.1:{}".format(each.getsockname()[1]) for each in sockets]
