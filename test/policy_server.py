"""A policy server on loopback that speaks openpi's protocol, and shares no code with the client.

As a script it serves the demo's better `reach`: python test/policy_server.py PORT SECONDS_AN_ANSWER
"""

import contextlib
import logging
import sys
import threading
import time
import traceback

import msgpack
import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from command_line import run
from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.policies.policy import Policy
from support import BETTER

REACH_FEATURES = ",".join(load_ecm(BETTER).contract.features)


def _pack(value):
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    return {b"__ndarray__": True, b"data": value.tobytes(), b"dtype": value.dtype.str, b"shape": value.shape}


def _unpack(entry):
    return np.frombuffer(entry[b"data"], entry[b"dtype"]).reshape(entry[b"shape"]) if b"data" in entry else entry


def network(path=BETTER, chunk=1, seconds=0.0):
    """An `infer` that gives a trained skill's action `chunk` times, after a wait."""
    ecm = load_ecm(path)
    policy = Policy(ecm, np.arange(ecm.input_size))

    def infer(observation):
        seen = np.concatenate([observation[name] for name in ecm.contract.features], dtype=float)
        action = np.zeros((1, ecm.action_size))
        policy.act(seen[None], np.ones(1, bool), action)
        time.sleep(seconds)
        return {"actions": action.repeat(chunk, axis=0), "server_timing": {"infer_ms": time.time()}}

    return infer


class PolicyServer:
    """Answers with `infer(observation)`, which may also give a frame's bytes. It and `metadata` may be replaced.

    Attributes:
        seen: Every observation so far.
        connections: Every connection so far.
    """

    def __init__(self, infer, metadata=None, port=0, **options):
        self.infer, self.metadata, self.seen, self.connections = infer, metadata or {}, [], []
        quiet = logging.Logger("server", logging.CRITICAL)
        self._server = serve(self._handle, "127.0.0.1", port, compression=None, max_size=None, logger=quiet, **options)
        self.port = self._server.socket.getsockname()[1]
        self.address = f"ws://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def _handle(self, link):
        self.connections.append(link)
        with contextlib.suppress(ConnectionClosed):
            link.send(msgpack.packb(self.metadata() if callable(self.metadata) else self.metadata, default=_pack))
            for message in link:
                self.seen.append(observation := msgpack.unpackb(message, object_hook=_unpack))
                try:
                    reply = self.infer(observation)
                except Exception:
                    link.send(traceback.format_exc())
                    return
                link.send(reply if isinstance(reply, bytes) else msgpack.packb(reply, default=_pack))

    def after(self, answers, then):
        """Has `then` take over from `infer` after so many more answers."""
        usual, last = self.infer, len(self.seen) + answers
        self.infer = lambda observation: (usual if len(self.seen) <= last else then)(observation)

    def die(self, _=None):
        """Stops as a killed process does, with no goodbye."""
        for link in self.connections:
            with contextlib.suppress(OSError):
                link.socket.shutdown(2)
        threading.Thread(target=self._server.shutdown, daemon=True).start()

    def imported(self, path, *flags, task="peg_in_hole", features=REACH_FEATURES):
        """Imports it to `path`, as a user does."""
        assert run("import", self.address, "--task", task, "--features", features, "-o", path, *flags)[0] == 0
        return path


if __name__ == "__main__":
    PolicyServer(network(seconds=float(sys.argv[2])), port=int(sys.argv[1]))
    threading.Event().wait()
