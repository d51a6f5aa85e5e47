"""An ordinary run, at a server that has validation and test data alone."""

from pathlib import Path
from typing import Any

from lightning import LightningDataModule
from lightning.pytorch.loggers import WandbLogger
from omegaconf import DictConfig
from torch.utils.data import DataLoader, Subset, TensorDataset

from fediod.datamodules.detection import DetectionDataModule
from fediod.deployment.remote import Link
from fediod.deployment.strategy import DeployedStrategy
from fediod.lightning_modules.detector.module import Detector
from fediod.runs.folder import RunFolder
from fediod.runs.job import Job
from fediod.wiring import strategy_options

_ONLY_THE_DETECTOR = (
    "Real sites train the built-in detector alone, because they run no code that a server names. "
    "Choose data=folder, cplid or synthetic, with model=detector."
)


class ServerJob(Job):
    command = "server"
    _strategy: DeployedStrategy

    def __init__(
        self,
        settings: dict[str, Any],
        folder: RunFolder,
        tracker: WandbLogger | None,
        *,
        link: Link,
        wait: float,
    ) -> None:
        self._link, self._wait = link, wait
        super().__init__(settings, folder, tracker)
        if type(self._module) is not Detector:
            raise ValueError(_ONLY_THE_DETECTOR)

    def run(self) -> dict[str, Any]:
        sizes = self._strategy.meet(self._link, self._wait)
        print(f"Sites: {', '.join(f'{name} ({size} images)' for name, size in sizes.items())}.")
        return super().run() | {"sites": sizes}

    def _build_strategy(self, config: DictConfig, ledger: Path) -> DeployedStrategy:
        if config.federation.baseline is not None:
            raise ValueError("A baseline moves the sites' data: run it with `fediod train`.")
        if config.federation.clients != len(self._link.names):
            raise ValueError(
                f"The run has {config.federation.clients} clients, but there are keys of "
                f"{len(self._link.names)} sites: {', '.join(self._link.names)}."
            )
        return DeployedStrategy(**strategy_options(config), ledger_path=ledger)

    def _build_data(self, config: DictConfig) -> LightningDataModule:
        data = super()._build_data(config)
        if not isinstance(data, DetectionDataModule):
            raise ValueError(_ONLY_THE_DETECTOR)
        # Lightning begins no fit without a training loader, and the server may have no record.
        nothing = DataLoader(Subset(TensorDataset(), []), data.batch_size)
        vars(data)["train_dataloader"] = lambda: nothing
        return data
