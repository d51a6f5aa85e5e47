"""What a server and a site say to each other: checked JSON and tensors, in one safetensors blob.

No field names code, a path or a noise seed, and nothing here passes through OmegaConf.
"""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from torch import Tensor

from fediod.privacy.schedules import CLIP_RANGE

_HEADER = "#header"
_MOST_HEADER_BYTES = 2**18
MOST_REASON = 500

Tensors = Mapping[str, Tensor]
Word = Annotated[str, Field(pattern=r"^[\w.-]{1,200}$")]
Count = Annotated[int, Field(ge=1, le=10**7)]
Whole = Annotated[int, Field(ge=-4096, le=4096)]
Real = Annotated[float, Field(ge=-1e6, le=1e6)]
Multiplier = Annotated[float, Field(gt=0, le=1e7)]
Options = dict[Word, bool | Whole | Real | Word | None]
MetricName = Annotated[str, Field(pattern=r"^(train/\w{1,40}|kl_divergence)$")]


class Header(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)


class Part(Header):
    """A class that the site looks up in a short list of its own, and its arguments."""

    name: Word
    options: Options


class Hello(Header):
    kind: Literal["hello"] = "hello"


class Terms(Header):
    """A run, as far as a site needs to know it. Its tensors are the model's whole state."""

    kind: Literal["terms"] = "terms"
    run: Word
    is_new: bool  # then the site says now whether it can pay for all of it
    client: Annotated[int, Field(ge=0)]
    sizes: Annotated[tuple[Count, ...], Field(min_length=1, max_length=1000)]
    rounds: Annotated[int, Field(ge=1, le=10_000)]
    fraction: float
    local_steps: Count  # this site's
    batch_size: Count
    keep_optimizer_state: bool
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    mechanism: Word
    epsilon: float  # only a paper's noise follows from these two; a site does its own accounts
    delta: float
    clip: float
    multiplier: Multiplier
    schedule: Part | None
    proximal: float | None
    compression: Part | None
    class_names: Annotated[tuple[str, ...], Field(min_length=1, max_length=1000)]
    model: Options
    trainable: Annotated[tuple[Word, ...], Field(min_length=1, max_length=2000)]
    optimization: Options
    gradient_clip: Annotated[float, Field(ge=0)] | None
    clips_by_value: bool
    image_size: Annotated[int, Field(ge=64)]
    augmentation: Options | None


class Turn(Header):
    """One round. Its tensors are those of the layout."""

    kind: Literal["turn"] = "turn"
    run: Word
    round_index: int
    clip: Annotated[float, Field(ge=CLIP_RANGE[0], le=CLIP_RANGE[1])]
    multiplier: Multiplier
    # The latest rounds in which the server used, and rejected, a reply of this site's.
    last_used: int | None
    last_rejected: int | None


class Size(Header):
    kind: Literal["size"] = "size"
    records: Count


class Accepted(Header):
    kind: Literal["accepted"] = "accepted"


class NeedsTerms(Header):
    """The site has restarted since it accepted them."""

    kind: Literal["needs_terms"] = "needs_terms"


class Update(Header):
    """Its tensors are `update`, and `compressed` if that leaves out the parameters."""

    kind: Literal["update"] = "update"
    metrics: Annotated[dict[MetricName, float], Field(max_length=16)]


class Refusal(Header):
    kind: Literal["refusal"] = "refusal"
    reason: Annotated[str, Field(max_length=MOST_REASON)]


Request = Hello | Terms | Turn
Answer = Size | Accepted | NeedsTerms | Update | Refusal
REQUESTS: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])
ANSWERS: TypeAdapter[Answer] = TypeAdapter(Annotated[Answer, Field(discriminator="kind")])
_Kind = TypeVar("_Kind")


def pack(header: Header, tensors: Tensors | None = None) -> bytes:
    plain = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in (tensors or {}).items()
    }
    return safetensors.torch.save(plain | {_HEADER: as_tensor(header.model_dump_json().encode())})


def refuse(reason: str) -> bytes:
    return pack(Refusal(reason=reason[:MOST_REASON]))


def unpack(content: bytes, kinds: TypeAdapter[_Kind], most_bytes: int) -> tuple[_Kind, Tensors]:
    """Raises ValueError unless it is small enough, and well formed."""
    if len(content) > most_bytes:
        raise ValueError(f"A message has {len(content):,} bytes, and {most_bytes:,} are allowed.")
    try:
        tensors = safetensors.torch.load(content)
        header = as_bytes(tensors.pop(_HEADER))
    except Exception as error:  # safetensors and torch have many ways to reject a file
        raise ValueError("A message is not in fediod's format.") from error
    if len(header) > _MOST_HEADER_BYTES:
        raise ValueError("A message's header is too long.")
    try:
        return kinds.validate_json(header), tensors
    except ValidationError as error:
        raise ValueError(f"A message is malformed: {first_fault(error)}") from None


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}."


def printable(text: str) -> str:
    """The other party's words, without the power to steer a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:MOST_REASON])


def as_tensor(content: bytes) -> Tensor:
    return torch.tensor(np.frombuffer(content, np.uint8))


def as_bytes(tensor: Tensor) -> bytes:
    if tensor.dtype != torch.uint8:
        raise ValueError("These are no bytes.")
    return tensor.numpy().tobytes()
