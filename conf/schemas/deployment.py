"""Real sites and their server."""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING

from fediod.conf.schemas.training import Train


@dataclass
class Keys:
    server: Any = None
    site: str | None = None
    out: str = MISSING


@dataclass
class Link:
    listen: str = MISSING
    keys: str = MISSING
    wait: float = MISSING
    deadline: float = MISSING
    message_mb: int = MISSING


@dataclass
class Server(Train):
    link: Link = field(default_factory=Link)


@dataclass
class Photos:
    root: str | None = None
    labels: str = MISSING
    class_names: list[str] | None = None


@dataclass
class Budget:
    epsilon: float = MISSING
    delta: float = MISSING


@dataclass
class Allow:
    mechanisms: list[str] = MISSING
    backbones: list[str] = MISSING
    image_size: int = MISSING
    batch_size: int = MISSING
    local_steps: int = MISSING
    message_mb: int = MISSING


@dataclass
class Site:
    name: str = MISSING
    server: str = MISSING
    keys: str = MISSING
    data: Photos = field(default_factory=Photos)
    budget: Budget = field(default_factory=Budget)
    ledger: str | None = None
    allow: Allow = field(default_factory=Allow)
    pace: float = MISSING
    patience: float = MISSING
    trainer: dict[str, Any] = MISSING


SCHEMAS = (Keys, Server, Site)
