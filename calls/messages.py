"""What a runner and its workers tell each other, in one packet each, over the worker's standard input."""

from msgspec import Struct, msgpack

from walkaway.eventstore.format.events import StoredValue

WORKER_MODULE = "walkaway.calls.worker"
PACKET_BYTES_MAX = 65536
INLINE_VALUE_BYTES_MAX = 60000  # A larger value goes through a file on the node.


class CallRequest(Struct, array_like=True, gc=False):
    command: str
    file: str  # Under jobs/.
    attempt: int
    env: dict[bytes, bytes]  # The variables that differ from one attempt to the next.
    spool: str  # Where to put a large value.
    # By job id, the values of dependencies that have just ended on this runner and may not be in history yet.
    recent: dict[int, StoredValue]


class CallReply(Struct, array_like=True, gc=False):
    exit_code: int
    value: bytes | None  # The pickled value or exception. None: it is in the spool file.
    cpu_seconds: float  # Of the worker and its children, since it started.
    max_rss_kib: int
    leaving: bool  # The worker takes no more calls.


encode = msgpack.Encoder().encode
decode_request = msgpack.Decoder(CallRequest).decode
decode_reply = msgpack.Decoder(CallReply).decode
