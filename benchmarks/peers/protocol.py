"""How the harness calls a peer: `python -m MODULE REFERENCE_DIR RESULT_FILE SETTING_JSON`.

A setting's `rounds` cuts the runs short, for a trial.
"""

import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class Outcome:
    round_ends: list[float]  # seconds since the epoch
    score: float


@dataclass(frozen=True)
class Call:
    reference: Path
    result: Path
    setting: dict[str, Any]

    @classmethod
    def from_command_line(cls) -> Self:
        reference, result, setting = sys.argv[1:]
        return cls(Path(reference), Path(result), json.loads(setting))

    def answer(self, outcomes: list[Outcome]) -> None:
        self.result.write_text(json.dumps([asdict(outcome) for outcome in outcomes]))
