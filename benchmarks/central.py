"""A detector's run with no federation: plain Lightning, and an epoch for each round."""

import time

from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils.data import DataLoader

from benchmarks.handover import read_config, starting_point
from benchmarks.peers.protocol import Call, Outcome


def main() -> None:
    call = Call.from_command_line()
    config, workers = read_config(call.reference), call.setting["loader_workers"]
    module, data = starting_point(config)
    plain = data.train_dataloader()
    for index in range(len(plain.dataset)):
        plain.dataset[index]  # fills the image cache, which the loader's workers inherit
    loader = DataLoader(
        plain.dataset,
        plain.batch_size,
        shuffle=True,
        collate_fn=plain.collate_fn,
        num_workers=workers,
        persistent_workers=workers > 0,
    )
    epoch_ends: list[float] = []
    trainer = Trainer(
        max_epochs=call.setting.get("rounds", config.federation.rounds),
        precision=config.trainer.precision,
        callbacks=[LambdaCallback(on_train_epoch_end=lambda *_: epoch_ends.append(time.time()))],
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(module, loader)
    (scores,) = trainer.test(module, data.test_dataloader())
    call.answer([Outcome(epoch_ends, scores["test/map50"])])


if __name__ == "__main__":
    main()
