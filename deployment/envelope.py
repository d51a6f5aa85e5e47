"""fediod's bytes in Flower's messages, and the one app bundle under which they may travel."""

import io
import secrets
import zipfile
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from importlib.metadata import version

from flwr.app import ConfigRecord, RecordDict
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.fab import Fab

_NAME = "fediod"
_PROJECT = """\
[project]
name = "fediod"
version = "{version}"

[tool.flwr.app]
publisher = "fediod"

[tool.flwr.app.components]
serverapp = "fediod.deployment.superlink:SuperLink"
clientapp = "fediod.deployment.supernode:SuperNode"
"""


@cache
def bundle() -> Fab:
    """It names fediod's version and holds no code. Every machine builds the same bytes."""
    entry = zipfile.ZipInfo("pyproject.toml")
    entry.create_system = 3  # Unix, wherever it is built
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(entry, _PROJECT.format(version=version("fediod")))
    return Fab(sha256(file.getvalue()).hexdigest(), file.getvalue(), {})


def seal(content: bytes) -> RecordDict:
    # Flower stores equal records as one, which a reader could delete under another's writer.
    return RecordDict({_NAME: ConfigRecord({_NAME: content, "nonce": secrets.token_bytes(16)})})


def unseal(tree: ObjectTree, fetch: Callable[[str], bytes]) -> bytes | None:
    """The content; empty if the message isn't ours, and None while it is still on its way.

    Only one record is read. Flower's arrays can repeat a chunk until they fill any memory.
    """
    if [len(holder.children) for holder in tree.children] != [1]:
        return b""
    parts = (tree, tree.children[0], tree.children[0].children[0])
    if not all(stored := [fetch(part.object_id) for part in parts]):
        return None
    try:
        content = ConfigRecord.inflate(stored[-1])[_NAME]
    except Exception:  # Flower and protobuf have many ways to reject it
        return b""
    return content if isinstance(content, bytes) else b""
