"""fediod against other simulators and against itself. docs/benchmarks.md gives the method.

The harness never imports torch: it would share pages with fediod's runs, and lower their PSS.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
