"""pfl's simulator, in one process or under torchrun."""

import os
import time
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.data.sampling import MinimizeReuseUserSampler
from pfl.hyperparam import NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from pfl.privacy import CentrallyAppliedPrivacyMechanism, GaussianMechanism
from torch import Tensor, nn

from benchmarks.peers.protocol import Call, Outcome
from benchmarks.peers.work import Recipe, Work, load_recipes


class Learner(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.network(images), labels)

    def metrics(self, images: Tensor, labels: Tensor) -> dict[str, Any]:
        """None, because pfl would score every client in the first round."""
        return {}


class Clock(TrainingProcessCallback):
    def __init__(self) -> None:
        self.round_ends: list[float] = []

    def after_central_iteration(self, *args: Any, **kwargs: Any) -> tuple[bool, Metrics]:
        self.round_ends.append(time.time())
        return False, Metrics()


def main() -> None:
    call = Call.from_command_line()
    torch.set_num_threads(call.setting["threads"])
    np.random.seed(0)  # the ranks must draw the same central noise
    work = Work.load(call.reference)
    (recipe,) = load_recipes(call.reference, call.setting)
    round_ends = train(work, recipe, call.setting.get("bf16", False))
    if os.environ.get("RANK", "0") == "0":
        call.answer([Outcome(round_ends, work.accuracy())])


def train(work: Work, recipe: Recipe, bf16: bool) -> list[float]:
    learner, clock = Learner(work.network), Clock()
    clients = [Dataset(records) for records in zip(work.images, work.labels, strict=True)]
    data = FederatedDataset(clients.__getitem__, MinimizeReuseUserSampler(range(len(clients))))
    noise = GaussianMechanism(recipe.clip, recipe.noise_multiplier)
    privacy = {"none": [], "client": [CentrallyAppliedPrivacyMechanism(noise)]}[recipe.noised_unit]
    FederatedAveraging().run(
        algorithm_params=NNAlgorithmParams(
            central_num_iterations=recipe.rounds,
            evaluation_frequency=recipe.rounds,
            train_cohort_size=recipe.cohort,
            val_cohort_size=None,
        ),
        backend=SimulatedBackend(data, data, postprocessors=privacy),
        model=PyTorchModel(
            learner,
            local_optimizer_create=torch.optim.SGD,
            central_optimizer=torch.optim.SGD(learner.parameters(), lr=1),
            amp_dtype=torch.bfloat16 if bf16 else None,
        ),
        model_train_params=NNTrainHyperParams(
            local_num_epochs=None,
            local_num_steps=recipe.steps,
            local_learning_rate=recipe.lr,
            local_batch_size=recipe.batch_size,
        ),
        callbacks=[clock],
        send_metrics_to_platform=False,
    )
    return clock.round_ends


if __name__ == "__main__":
    main()
