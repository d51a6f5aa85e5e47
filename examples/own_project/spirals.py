"""An ordinary LightningModule and DataModule: tell two noisy spirals apart."""

import torch
import torch.nn.functional as F
from lightning import LightningDataModule, LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset


class SpiralClassifier(LightningModule):
    # Optional: the loss is a mean over records, so per-record gradients can be batched.
    independent_records = True

    def __init__(self, hidden: int = 32, lr: float = 0.02) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(2, hidden), nn.Tanh(), nn.Linear(hidden, 2))
        self.lr = lr

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        points, arms = batch
        return F.cross_entropy(self.network(points), arms)

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.log("val/accuracy", self._accuracy(*batch))

    def test_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.log("test/accuracy", self._accuracy(*batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr)

    def _accuracy(self, points: Tensor, arms: Tensor) -> Tensor:
        return (self.network(points).argmax(1) == arms).float().mean()


class Spirals(LightningDataModule):
    def __init__(self, records: int = 4000, batch_size: int = 100, workers: int = 0) -> None:
        super().__init__()
        self.records, self.batch_size, self.workers = records, batch_size, workers

    def train_dataloader(self) -> DataLoader:
        return DataLoader(_draw(self.records, seed=0), self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(_draw(500, seed=1), 500, num_workers=self.workers)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(_draw(1000, seed=2), 500, num_workers=self.workers)


def _draw(count: int, seed: int) -> TensorDataset:
    generator = torch.Generator().manual_seed(seed)
    arms = torch.arange(count) % 2
    radius = 0.5 + 2.5 * torch.rand(count, generator=generator)
    angle = 1.5 * radius + torch.pi * arms + 0.5 * torch.randn(count, generator=generator)
    return TensorDataset(radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1), arms)
