"""Pickles between the processes of one run, which trust each other. Tensors arrive on the CPU."""

import io
import pickle
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def pack(content: object) -> bytes:
    _Pickler(file := io.BytesIO(), protocol=5).dump(content)
    return file.getvalue()


unpack = pickle.loads


class _Pickler(pickle.Pickler):
    """Torch's own pickles name a GPU that the reader may lack, and are slow for small tensors."""

    def reducer_override(self, item: Any) -> Any:
        if type(item) is not torch.Tensor or item.is_sparse:
            return NotImplemented
        order = np.argsort(item.stride(), stable=True)[::-1].tolist()  # keeps channels_last
        stored = item.detach().permute(order).cpu()
        return _tensor, (
            stored.contiguous().flatten().view(torch.uint8).numpy(),
            item.dtype,
            stored.shape,
            order,
        )


def _tensor(raw: NDArray, dtype: torch.dtype, shape: torch.Size, order: list[int]) -> torch.Tensor:
    return torch.from_numpy(raw).view(dtype).view(shape).permute(np.argsort(order).tolist())
