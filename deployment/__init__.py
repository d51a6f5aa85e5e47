"""The two halves of a fit at separate organisations, joined by Flower's SuperLink and SuperNode."""

import logging
import os

# Here, because Flower reads some of these as it is imported. Its processes inherit them.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_TRACING_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
)
os.environ.setdefault("FLWR_LOG_LEVEL", "ERROR")
logging.getLogger("flwr").propagate = False  # or the root logger prints its every request
