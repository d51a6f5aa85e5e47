"""`fediod export`: a detector as one ONNX graph, from pixels to final boxes."""

import json
import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from fediod.commands.detecting import load_detector
from fediod.datamodules.images import square_side
from fediod.lightning_modules.detector.module import Detector
from fediod.privacy.provenance import recorded_spend
from fediod.rotated_boxes.convert import to_corners
from fediod.runs.files import FORMAT, refuse_to_overwrite, write
from fediod.weights import PUBLIC


class _Graph(nn.Module):
    """`Detector.detect` itself is exported, so that the two can't drift apart."""

    def __init__(self, detector: Detector, min_score: float) -> None:
        super().__init__()
        self.detector, self.min_score = detector, min_score

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        found = self.detector.detect(image.permute(2, 0, 1)[None], self.min_score)[0]
        return found[:, 0].long(), found[:, 6], to_corners(found[:, 1:6])


def run(config: DictConfig) -> None:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise ImportError("export needs fediod's `onnx` extra.")
    detector = load_detector(config)
    path = Path(config.out or Path(config.weights).parent) / "model.onnx"
    refuse_to_overwrite([path])
    write(path, to_onnx(detector, config.min_score))
    print(f"Model: {path}")


def to_onnx(detector: Detector, min_score: float) -> bytes:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    for library in ("torch.onnx", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    side = square_side(detector.image_size)
    program = torch.onnx.export(
        _Graph(detector, min_score).eval(),
        (torch.zeros(side, side, 3, dtype=torch.uint8),),
        input_names=["image"],
        output_names=["classes", "scores", "polygons"],
        custom_translation_table={torch.ops.aten.sort.stable: _stable_sort},
        verbose=False,
    )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # they hold the paths of this machine
    spent = recorded_spend(detector)
    metadata = {
        "format": FORMAT,
        "class_names": detector.class_names,
        "image_size": detector.image_size,
        "min_score": min_score,
        "privacy": spent.to_dict() if spent else PUBLIC,
    }
    program.model.metadata_props.update({key: json.dumps(item) for key, item in metadata.items()})
    return program.model_proto.SerializeToString()


def _stable_sort(values: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """The exporter lacks this one. ONNX's TopK keeps ties in their order."""
    from onnxscript import opset18 as op

    count = op.Shape(values, start=dim, end=dim + 1 or None)
    return op.TopK(values, count, axis=dim, largest=descending)
