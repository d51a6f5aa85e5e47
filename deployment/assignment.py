"""A run that a site has accepted: the ordinary client half, built from checked terms."""

from dataclasses import replace

from lightning import Trainer

from fediod.datamodules.augmentation import Augmentation
from fediod.datamodules.detection import collate_detections
from fediod.deployment import wire
from fediod.deployment.allowed import COMPRESSIONS, SCHEDULES, Allowed, choose, construct
from fediod.deployment.modes import check_deployable
from fediod.deployment.photos import Photos
from fediod.federation.algorithms import FedAvg, FedProx
from fediod.federation.blueprint import Blueprint
from fediod.federation.client import Client
from fediod.federation.messages import Broadcast, Reply
from fediod.federation.options import Federation
from fediod.federation.records import Records
from fediod.federation.replica import ClientTrainer
from fediod.federation.shards import Separate
from fediod.federation.strategy import FederatedStrategy
from fediod.lightning_modules.detector.module import Detector
from fediod.lightning_modules.optimization import Optimization
from fediod.privacy.accounting import Release
from fediod.privacy.schedules import NoiseLevel
from fediod.privacy.secure_random import SecureRandom
from fediod.privacy.settings import Privacy
from fediod.wiring import choose_trainable


class Assignment:
    """Only `train` reads a photo, so no other error can tell of one.

    `trainer` gives the site's device and precision.
    """

    def __init__(
        self,
        terms: wire.Terms,
        state: wire.Tensors,
        photos: Photos,
        allowed: Allowed,
        trainer: Trainer,
    ) -> None:
        allowed.check_names(terms)
        if terms.sizes[terms.client : terms.client + 1] != (len(photos),):
            raise ValueError(f"The site has {len(photos)} images, and the run counts on others.")
        module = _detector(terms, state)
        augmentation = None
        if terms.augmentation is not None:
            augmentation = construct(Augmentation, terms.augmentation)
        dataset = photos.dataset(terms.class_names, terms.image_size, augmentation)
        records = Records(dataset, collate_detections, terms.batch_size, True, drop_last=False)
        client_trainer = replace(
            ClientTrainer.like(trainer),
            max_epochs=terms.rounds,
            gradient_clip_val=terms.gradient_clip,
            gradient_clip_algorithm="value" if terms.clips_by_value else "norm",
        )
        shards = Separate(terms.sizes)
        blueprint = Blueprint(_federation(terms), module, client_trainer, records, shards)
        plan = self.plan = blueprint.plan
        self._steps = plan.steps(terms.client)
        allowed.check_sizes(
            image_size=terms.image_size,
            batch_size=plan.work(terms.client) / self._steps,
            local_steps=self._steps,
        )
        self.terms, self._exchanged = terms, blueprint.layout.tensors(module)
        self._half = blueprint.client_half(trainer.strategy.root_device, guarded=True)
        self._client, self._earlier = Client(terms.client), Client(terms.client)
        self._answered = -1  # the round of its last reply
        random = SecureRandom()
        self._turns = [at for at in range(plan.rounds) if terms.client in plan.cohort(at, random)]

    def releases(self, start: int, stop: int | None = None) -> Release:
        """What its turns in these rounds release. The client half samples by the same plan."""
        turns = sum(start <= at < (stop or self.plan.rounds) for at in self._turns)
        name, rate = self.plan.privacy.method.name, self.plan.sampling_rate
        return Release(name, self.terms.multiplier, rate, turns * self._steps)

    def check(self, turn: wire.Turn, weights: wire.Tensors) -> None:
        if turn.round_index not in self._turns:
            raise ValueError(f"The site has no turn in round {turn.round_index + 1}.")
        if self.plan.privacy.is_sound and turn.multiplier != self.terms.multiplier:
            raise ValueError("The round has other noise than the site agreed to.")
        _check_fit(weights, self._exchanged)

    def train(self, turn: wire.Turn, weights: wire.Tensors) -> Reply:
        client, last = self._client, self._answered
        client.settle(
            self._earlier, used=turn.last_used == last, rejected=turn.last_rejected == last
        )
        self._earlier, self._answered = replace(client), turn.round_index
        level = NoiseLevel(turn.clip, turn.multiplier)
        broadcast = Broadcast(turn.round_index, dict(weights), {}, level, None, None)
        (reply,) = self._half.respond([client], broadcast)
        return reply


def _federation(terms: wire.Terms) -> Federation:
    """Per record, under local trust and with no noise seed, whatever the server would like."""
    privacy = Privacy(
        terms.mechanism,
        epsilon=terms.epsilon,
        delta=terms.delta,
        unit="record",
        trust="local",
        clip=terms.clip,
        schedule=choose(terms.schedule, SCHEDULES),
        noise_seed=None,
    )
    federation = FederatedStrategy(
        clients=len(terms.sizes),
        privacy=privacy,
        algorithm=FedAvg() if terms.proximal is None else FedProx(mu=terms.proximal),
        compression=choose(terms.compression, COMPRESSIONS),
        fraction=terms.fraction,
        local_steps=terms.local_steps,
        keep_optimizer_state=terms.keep_optimizer_state,
        seed=terms.seed,
    ).federation
    check_deployable(federation)
    return federation


def _detector(terms: wire.Terms, state: wire.Tensors) -> Detector:
    module = construct(
        Detector,
        terms.model,
        class_names=terms.class_names,
        optimization=construct(Optimization, terms.optimization),
        pretrained=False,
    )
    _check_fit(state, module.state_dict())
    module.load_state_dict(state)
    choose_trainable(module, list(terms.trainable))
    return module


def _check_fit(sent: wire.Tensors, own: wire.Tensors) -> None:
    theirs, ours = ({k: (t.shape, t.dtype) for k, t in each.items()} for each in (sent, own))
    if theirs != ours:
        raise ValueError("The weights don't fit the model.")
    if not all(tensor.isfinite().all() for tensor in sent.values()):
        raise ValueError("The weights are not finite.")
