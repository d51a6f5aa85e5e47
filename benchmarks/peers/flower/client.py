"""The client. An actor keeps its network, optimiser and tensors from one message to the next."""

import json
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import torch
import torch.nn.functional as F
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import fixedclipping_mod
from torch import Tensor, nn

from benchmarks.peers.work import Recipe, Work


class LocalTrainer:
    def __init__(self, reference: str, setting: dict, recipe: dict) -> None:
        torch.set_num_threads(setting["threads"])
        self.work = Work.load(Path(reference))
        self.recipe, self.model = Recipe(**recipe), self.work.network
        self.optimizer = torch.optim.SGD(self.model.parameters(), self.recipe.lr)
        if self.recipe.noised_unit == "record":
            self._add_opacus(setting["grad_sample_mode"])

    def train(self, client: int) -> None:
        images, labels = self.work.images[client], self.work.labels[client]
        for batch in self._batches(len(labels)):
            F.cross_entropy(self.model(images[batch]), labels[batch]).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    def _batches(self, records: int) -> Iterator[Tensor | slice]:
        size, poisson = self.recipe.batch_size, self.recipe.noised_unit == "record"
        for step in range(self.recipe.steps):
            in_order = slice(step * size, (step + 1) * size)
            yield torch.rand(records) < size / records if poisson else in_order

    def _add_opacus(self, grad_sample_mode: str) -> None:
        # Imported here, so that the other workloads don't pay for it at start-up.
        from opacus.grad_sample import wrap_model
        from opacus.optimizers import DPOptimizer

        torch.seed()  # each actor needs its own noise
        # Opacus's hooks read a channels-last input with the wrong strides, and raise no error.
        for layer in self.model.modules():
            if grad_sample_mode == "hooks" and isinstance(layer, nn.Conv2d):
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
        self.model = wrap_model(self.model, grad_sample_mode)
        self.optimizer = DPOptimizer(
            self.optimizer,
            noise_multiplier=self.recipe.noise_multiplier,
            max_grad_norm=self.recipe.clip,
            expected_batch_size=self.recipe.batch_size,
        )


def client_app(clips: bool) -> ClientApp:
    app = ClientApp(mods=[fixedclipping_mod] if clips else [])
    app.train()(_reply)
    return app


def _reply(message: Message, context: Context) -> Message:
    trainer = _trainer(message.content["config"]["order"])
    network = trainer.work.network
    network.load_state_dict(message.content["arrays"].to_torch_state_dict())
    trainer.train(int(context.node_config["partition-id"]))
    size = MetricRecord({"num-examples": trainer.work.labels.shape[1]})
    content = RecordDict({"arrays": ArrayRecord(network.state_dict()), "metrics": size})
    return Message(content, reply_to=message)


@lru_cache(maxsize=1)
def _trainer(order: str) -> LocalTrainer:
    return LocalTrainer(**json.loads(order))
