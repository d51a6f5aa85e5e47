"""`score PHOTOS RUN`: turn either contender's `found.json` into `figures.json`."""

import json
import sys
from pathlib import Path

import torch

from benchmarks.peers.detection import MIN_SCORE, TestSet
from fediod.datamodules.cplid import CplidData
from fediod.lightning_modules.detector.metrics import DetectionScores
from fediod.rotated_boxes.convert import from_corners


def main() -> None:
    photos, run = map(Path, sys.argv[1:])
    figures = json.loads((run / "found.json").read_text())
    for degrees, found in figures.pop("found").items():
        scores = DetectionScores(CplidData.class_names)
        for name, labels in torch.load(TestSet(photos, int(degrees)).labels).items():
            classes, confidences, corners = (
                torch.tensor(found[name]).view(-1, 10).split([1, 1, 8], 1)
            )
            boxes = from_corners(corners.unflatten(1, (4, 2)))
            scores.add(torch.cat([classes, boxes, confidences], 1), labels)
        computed = scores.compute([MIN_SCORE] * len(CplidData.class_names))
        figures |= {f"{degrees}/{key}": value for key, value in computed.items()}
    (run / "figures.json").write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
