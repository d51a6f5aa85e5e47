"""Ultralytics' YOLO11n-OBB. This runs before Ultralytics is imported."""

import os
import tempfile

from benchmarks.peers import require_no_network

require_no_network("Ultralytics")
_settings = tempfile.TemporaryDirectory()  # the user's own are neither read nor changed
os.environ["YOLO_CONFIG_DIR"] = _settings.name
os.environ["OMP_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))  # it would set 1
