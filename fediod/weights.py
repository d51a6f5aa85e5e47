"""`model.safetensors`: weights, how to rebuild their model, and what they have spent."""

import json
from collections.abc import Sequence
from fnmatch import fnmatchcase
from importlib.resources import files
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from boltons.dictutils import subdict
from boltons.fileutils import atomic_save
from lightning import LightningModule
from safetensors import SafetensorError, safe_open

from fediod.federation.checkpoint_io import AtomicCheckpointIO, checkpoint_spend
from fediod.lightning_modules.classifier import Classifier
from fediod.lightning_modules.detector.class_outputs import fit_class_outputs
from fediod.lightning_modules.detector.module import Detector
from fediod.privacy.guarantee import Guarantee
from fediod.privacy.provenance import UNKNOWN, has_record, record_spend, recorded_spend

FORMAT = 1
PUBLIC = "public"
_CHECKPOINT = ".ckpt"

# Only these are rebuilt from a file, so that loading one never imports what it names.
_BUILT_IN = {"Detector": Detector, "Classifier": Classifier}


def save_model(module: LightningModule, path: str | Path, *, public: bool = False) -> None:
    """Write the module's weights and what they have spent.

    Weights that fediod neither trained nor loaded claim no guarantee, unless you declare them
    `public`: trained on no data that needs protection.
    """
    spent = recorded_spend(module) if public or has_record(module) else UNKNOWN
    built_in = type(module) in _BUILT_IN.values()
    metadata = {
        "format": FORMAT,
        "model": type(module).__name__
        if built_in
        else f"{module.__module__}.{type(module).__name__}",
        "options": dict(module.hparams) if built_in else {},
        "privacy": spent.to_dict() if spent else PUBLIC,
    }
    tensors = {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in (module.state_dict() | _feature_weights(module)).items()
    }
    content = safetensors.torch.save(tensors, {k: json.dumps(v) for k, v in metadata.items()})
    with atomic_save(str(path), overwrite_part=True) as file:
        file.write(content)


def load_model(path: str | Path) -> LightningModule:
    """Rebuild a built-in model from its file, ready to evaluate. `public` is the shipped one."""
    metadata = _read_metadata(path)
    if metadata["model"] not in _BUILT_IN:
        raise ValueError(
            f"{path} holds a {metadata['model']}, which fediod can't rebuild by itself. Build the "
            "module and use load_weights."
        )
    try:
        module = _BUILT_IN[metadata["model"]](**metadata["options"], pretrained=False)
    except TypeError as error:
        raise ValueError(f"{path} describes its model wrongly: {error}") from error
    load_weights(module, path)
    return module.eval()


def load_weights(
    module: LightningModule,
    path: str | Path,
    *,
    fit_classes: bool = False,
    fresh: Sequence[str] = (),
) -> None:
    """Load a model file or a `.ckpt` into a module, which then carries what the weights spent.

    With `fit_classes`, a detector may have other classes. Matching names keep their weights.
    Tensors whose names match a pattern in `fresh` stay the module's own, so there it may differ.
    """
    metadata = _read_metadata(path)
    if Path(path).suffix == _CHECKPOINT:
        tensors = _feature_weights(module) | metadata["tensors"]  # checkpoints leave those out
    else:
        tensors = safetensors.torch.load_file(_locate(path))
    learnt = metadata["options"].get("class_names")
    if fit_classes and learnt and isinstance(module, Detector):
        tensors, learnt = fit_class_outputs(tensors, learnt, module), module.class_names
    own = module.state_dict() | _feature_weights(module)
    for pattern in fresh:
        if not (names := [name for name in tensors | own if fnmatchcase(name, pattern)]):
            raise ValueError(f"The pattern {pattern!r} in `fresh` matches no tensor.")
        tensors = subdict(tensors, drop=names) | subdict(own, keep=names)
    shapes, own_shapes = ({(name, t.shape) for name, t in each.items()} for each in (tensors, own))
    if misfits := sorted({name for name, _ in shapes ^ own_shapes}):
        raise ValueError(
            f"The weights {path} ({metadata['model']} {metadata['options']}) don't fit this "
            f"{type(module).__name__}: {len(misfits)} tensors differ, such as {misfits[0]}. Match "
            "the model's options, name those tensors in `fresh`, or start from weights=null."
        )
    check_classes(learnt, getattr(module, "class_names", None))
    for name, weight in _feature_weights(module).items():
        weight.copy_(tensors.pop(name))
    module.load_state_dict(tensors)
    record_spend(module, metadata["privacy"])


def is_built_in(path: str | Path) -> bool:
    return _read_metadata(path)["model"] in _BUILT_IN


def check_classes(learnt: Any, wanted: Any) -> None:
    if learnt and wanted and list(learnt) != list(wanted):
        raise ValueError(f"The weights know the classes {list(learnt)}, not {list(wanted)}.")


def _feature_weights(module: LightningModule) -> dict[str, torch.Tensor]:
    """Those of a classifier's frozen backbones, which are no part of its `state_dict`."""
    return {
        f"features.{index}.{name}": tensor
        for index, part in enumerate(module.features if isinstance(module, Classifier) else [])
        for name, tensor in part.state_dict().items()
    }


def _locate(path: str | Path) -> Path:
    if path == PUBLIC:
        return Path(str(files("fediod") / "pretrained" / "detector.safetensors"))
    file = Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"There is no weights file {path}. Give a run's model.safetensors.")
    return file


def _read_metadata(path: str | Path) -> dict[str, Any]:
    if Path(path).suffix == _CHECKPOINT:
        saved = AtomicCheckpointIO().load_checkpoint(_locate(path))
        if "state_dict" not in saved:
            raise ValueError(f"{path} is not a Lightning checkpoint.")
        tensors, spent = saved["state_dict"], checkpoint_spend(saved)
        return {"model": "checkpoint", "options": {}, "privacy": spent, "tensors": tensors}
    try:
        with safe_open(_locate(path), "pt") as file:
            stored = file.metadata() or {}
        version = int(stored["format"])
        if version <= FORMAT:
            model, options, privacy = (
                json.loads(stored[k]) for k in ("model", "options", "privacy")
            )
            spent = None if privacy == PUBLIC else Guarantee.from_dict(privacy)
            return {"model": str(model), "options": dict(options), "privacy": spent}
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or was not written by fediod ({error}).") from error
    raise ValueError(f"{path} has format {version}: upgrade fediod to read it.")
