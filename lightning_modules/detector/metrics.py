"""Average precision, precision and recall, by exact polygon IoU."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from fediod.rotated_boxes.overlap import iou

IOU_THRESHOLDS = torch.arange(50, 100, 5) / 100
USUAL_SCORE_THRESHOLD = 0.25


class DetectionScores:
    """Collects the detections of a data set, an image at a time.

    Means are over the classes that have a labelled object. AP is the area under the precision
    envelope at every recall, as in PASCAL VOC since 2010.
    """

    def __init__(self, class_names: Sequence[str]) -> None:
        self._class_names = class_names
        self._objects: Counter[int] = Counter()
        self._found = [torch.zeros(0, 2 + len(IOU_THRESHOLDS))]  # class, score, hits

    def add(self, detections: Tensor, labels: Tensor) -> None:
        """`detections` is [n, 7] (class, box, score) and `labels` is [m, 6] (class, box)."""
        detections, labels = detections.cpu(), labels.cpu()
        detections = detections[detections[:, 6].argsort(descending=True, stable=True)]
        self._objects.update(labels[:, 0].long().tolist())
        self._found.append(torch.cat([detections[:, [0, 6]], _hits(detections, labels)], dim=1))

    def best_thresholds(self) -> list[float]:
        """For each class, the score threshold in hundredths with the highest F1.

        One for all would fit none: small objects get far lower scores than large ones.
        """
        thresholds = torch.arange(1, 100) / 100
        best = dict.fromkeys(self._class_names, USUAL_SCORE_THRESHOLD)
        for name, (scores, hits, objects) in self._by_class().items():
            kept = scores >= thresholds[:, None]
            f1 = 2 * (kept * hits[:, 0]).sum(1) / (kept.sum(1) + objects)
            best[name] = round(float(thresholds[f1 == f1.max()].median()), 2)
        return [best[name] for name in self._class_names]

    def compute(self, thresholds: Sequence[float]) -> dict[str, float]:
        """The means, then `ap50/CLASS`, `class_precision/CLASS` and `class_recall/CLASS`."""
        rows, threshold_of = {}, dict(zip(self._class_names, thresholds, strict=True))
        for name, (scores, hits, objects) in self._by_class().items():
            ap = _average_precision(hits, objects)
            kept = hits[scores >= threshold_of[name], 0]
            precision, recall = kept.sum() / max(len(kept), 1), kept.sum() / objects
            rows[name] = torch.stack([ap[0], ap.mean(), precision, recall])
        if not rows:
            raise ValueError("Detections can't be scored: no image has a labelled object.")
        means = torch.stack(list(rows.values())).mean(0).tolist()
        result = dict(zip(("map50", "map50_95", "precision", "recall"), means, strict=True))
        for key, column in (("ap50", 0), ("class_precision", 2), ("class_recall", 3)):
            result |= {f"{key}/{name}": float(row[column]) for name, row in rows.items()}
        return result

    def _by_class(self) -> dict[str, tuple[Tensor, Tensor, int]]:
        """Scores (best first), hits and the number of objects."""
        found = torch.cat(self._found)
        found = found[found[:, 1].argsort(descending=True, stable=True)]
        return {
            name: (found[found[:, 0] == index, 1], found[found[:, 0] == index, 2:], objects)
            for index, name in enumerate(self._class_names)
            if (objects := self._objects[index])
        }


def _hits(detections: Tensor, labels: Tensor) -> Tensor:
    """[detections, thresholds]: best score first, each takes the closest object still free."""
    same_class = detections[:, None, 0] == labels[:, 0]
    overlaps = iou(detections[:, None, 1:6], labels[:, 1:]) * same_class
    hits = torch.zeros(len(detections), len(IOU_THRESHOLDS), dtype=torch.bool)
    free = torch.ones(len(IOU_THRESHOLDS), len(labels), dtype=torch.bool)
    for index in (overlaps >= IOU_THRESHOLDS[0]).any(1).nonzero()[:, 0]:
        best, closest = (overlaps[index] * free).max(1)
        hits[index] = best >= IOU_THRESHOLDS
        free[hits[index], closest[hits[index]]] = False
    return hits


def _average_precision(hits: Tensor, objects: int) -> Tensor:
    precision = hits.cumsum(0) / torch.arange(1, len(hits) + 1)[:, None]
    envelope = precision.flip(0).cummax(0).values.flip(0)
    return (envelope * hits).sum(0) / objects
