"""What a site lets a server ask for, and the only classes that it builds at a server's word."""

from collections.abc import Collection
from dataclasses import dataclass
from inspect import signature
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from fediod.deployment import wire
from fediod.federation.compression import Quantize, Threshold, TopK
from fediod.privacy.schedules import AdaptiveClip, AdaptiveSigma

COMPRESSIONS = (TopK, Threshold, Quantize)
SCHEDULES = (AdaptiveClip, AdaptiveSigma)
_Built = TypeVar("_Built")


@dataclass(frozen=True, kw_only=True)
class Allowed:
    """`conf/site.yaml` documents these."""

    mechanisms: Collection[str]
    backbones: Collection[str]
    image_size: int
    batch_size: int
    local_steps: int
    message_mb: int

    def check_names(self, terms: wire.Terms) -> None:
        """Before they are looked up, which can import a plug-in or timm."""
        if terms.mechanism not in self.mechanisms:
            raise ValueError(
                f"privacy={terms.mechanism} is not in the site's allow.mechanisms, which are "
                f"{', '.join(self.mechanisms)}."
            )
        if (backbone := terms.model.get("backbone")) not in (None, *self.backbones):
            raise ValueError(f"The backbone {backbone} is not in the site's allow.backbones.")

    def check_sizes(self, **asked: float) -> None:
        for name, value in asked.items():
            if value > (most := getattr(self, name)):
                raise ValueError(f"{name} is {value:g}, above the site's allow.{name}={most}.")


def construct(kind: type[_Built], options: wire.Options, **own: Any) -> _Built:
    """Each of the server's options must be in the signature, with its type, and not in `own`."""
    parameters = signature(kind, eval_str=True).parameters
    for name, value in options.items():
        if name not in parameters or name in own:
            raise ValueError(f"A server can't set {kind.__name__}'s {name}.")
        try:
            TypeAdapter(parameters[name].annotation).validate_python(value, strict=True)
        except ValidationError:
            raise ValueError(f"{kind.__name__}'s {name} can't be {value!r}.") from None
    return kind(**options, **own)


def choose(part: wire.Part | None, kinds: Collection[type]) -> Any:
    if part is None:
        return None
    for kind in kinds:
        if kind.__name__ == part.name:
            return construct(kind, part.options)
    raise ValueError(f"The site builds no {part.name}.")
