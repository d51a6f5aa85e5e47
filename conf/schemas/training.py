"""What every task shares."""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING


@dataclass
class Optimization:
    _target_: str = "fediod.Optimization"
    name: str = "adamw"
    lr: float = 1e-3
    momentum: float = 0.9
    weight_decay: float = 0.0
    warmup: float = 0.0
    cooldown: float = 0.0


@dataclass
class Model:
    class_names: list[str] | None = None  # None takes the data's
    optimization: Any = "${oc.select:optimization,null}"


@dataclass
class Privacy:
    mechanism: Any = MISSING  # a name in the registry, or a node with a _target_
    epsilon: float = 3.0
    delta: float = 1e-5
    unit: str = "record"
    trust: str = "local"
    clip: float = 1.0
    schedule: Any = None
    colluders: int = 1
    dropouts: int = 0
    noise_seed: int | None = None
    public_data: bool = False


@dataclass
class Federation:
    clients: int = 5
    rounds: int = 10
    fraction: float = 1.0
    local_epochs: float = 1.0
    local_steps: int | None = None
    partition: str = "iid"
    shares: list[float] | None = None
    alpha: float = 0.5
    shards_per_client: int = 2
    keep_optimizer_state: bool = True
    baseline: str | None = None
    workers: int | None = None


@dataclass
class Wandb:
    project: str = MISSING
    entity: str | None = MISSING
    group: str | None = MISSING
    tags: list[str] = MISSING
    offline: bool = MISSING
    pictures: bool = MISSING


@dataclass
class Train:
    data: Any = MISSING
    model: Any = MISSING
    privacy: Privacy = field(default_factory=Privacy)
    algorithm: Any = MISSING
    aggregator: Any = None
    encryption: str = MISSING
    compression: Any = None
    attack: Any = None
    network: Any = MISSING
    federation: Federation = field(default_factory=Federation)
    optimization: Optimization = field(default_factory=Optimization)
    weights: str | None = None
    fresh: list[str] = field(default_factory=list)
    trainable: list[str] = MISSING
    trainer: dict[str, Any] = MISSING
    logger: Any = None
    target: float | None = None
    seed: int = 0
    out: str = MISSING
    resume: str | None = None


@dataclass
class Evaluate:
    data: Any = MISSING
    model: Any = MISSING
    weights: str = MISSING
    turn: float = MISSING
    trainer: dict[str, Any] = MISSING
    out: str = MISSING


@dataclass
class AuditedFederation:
    clients: int = MISSING
    rounds: int = MISSING
    local_steps: int = MISSING
    fraction: float = MISSING


@dataclass
class Audit:
    privacy: Privacy = field(default_factory=Privacy)
    encryption: str = MISSING
    federation: AuditedFederation = field(default_factory=AuditedFederation)
    sampling_rate: float = MISSING
    canaries: int = MISSING
    confidence: float = MISSING
    out: str = MISSING


@dataclass
class Report:
    runs: str = MISSING
    metric: str | None = None
    target: float | None = None
    out: str = MISSING


SCHEMAS = (Wandb, Train, Evaluate, Audit, Report)
