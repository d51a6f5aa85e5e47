"""`fediod evaluate`: score stored weights on a test split."""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from fediod.datamodules.detection import DetectionDataModule
from fediod.runs.files import write_json
from fediod.runs.folder import RunFolder
from fediod.runs.scoring import Scorer, score_table
from fediod.runs.sweep import overridden_keys
from fediod.weights import check_classes, is_built_in, load_model
from fediod.wiring import build, build_model


def run(config: DictConfig) -> None:
    out = RunFolder(Path(config.out))
    if out.is_finished or out.config.exists():
        raise ValueError(f"{out.path} already holds a run or a summary. Choose another out=DIR.")
    if is_built_in(config.weights):
        module = load_model(config.weights)
        chosen = "data.image_size" in overridden_keys(HydraConfig.get())
        if "image_size" in module.hparams and "image_size" in config.data and not chosen:
            OmegaConf.update(config, "data.image_size", module.hparams["image_size"])
        if config.data.get("class_names", ()) is None:
            OmegaConf.update(config, "data.class_names", module.hparams["class_names"])
        data = build(config.data)
        check_classes(module.class_names, getattr(data, "class_names", None))
    else:
        data = build(config.data)
        module = build_model(config, data)
    if config.turn:
        if not (isinstance(data, DetectionDataModule) and abs(config.turn) <= 360):
            raise ValueError("turn is for a detector's images, and from -360 to 360 degrees.")
        data.test_turn = config.turn

    test = Scorer(data, build(config.trainer)).test(module)
    write_json(out.summary, {"test": test} | ({"turn": config.turn} if config.turn else {}))
    print(score_table({"test": test}))
    print(f"Summary: {out.summary}")
