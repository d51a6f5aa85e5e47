"""Starting a detector from weights that know other classes."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from fediod.lightning_modules.detector.module import Detector

_BY_CLASS = ("head.classes.", "score_thresholds")


def fit_class_outputs(
    tensors: Mapping[str, Tensor], learnt: Sequence[str], detector: Detector
) -> dict[str, Tensor]:
    """`tensors`, whose classes are `learnt`, with outputs for the detector's classes instead.

    A class keeps its weights if its name matches, in any case. A new one has the detector's own.
    """
    index_of = {name.casefold(): index for index, name in enumerate(learnt)}
    index_of |= {name: index for index, name in enumerate(learnt)}
    fitted = dict(tensors)
    for key, own in detector.state_dict().items():
        if key.startswith(_BY_CLASS) and key in tensors:
            old = tensors[key].unflatten(0, (-1, len(learnt)))  # [anchors, classes, ...]
            new = own.unflatten(0, (-1, len(detector.class_names))).clone()
            if old[:, 0].shape != new[:, 0].shape:
                continue  # another architecture, which loading reports
            for index, name in enumerate(detector.class_names):
                if (source := index_of.get(name, index_of.get(name.casefold()))) is not None:
                    new[:, index] = old[:, source]
            fitted[key] = new.flatten(0, 1)
    return fitted
