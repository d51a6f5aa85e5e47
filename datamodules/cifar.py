"""CIFAR-10 (Krizhevsky, 2009)."""

from fediod.datamodules.parquet import ParquetData


class Cifar10Data(ParquetData):
    """Images [3, 32, 32] from 0 to 1. The last tenth of the training file is for validation."""

    repository = "uoft-cs/cifar10"
    revision = "0b2714987fa478483af9968de7c934580d0bb9a2"
    folder = "plain_text"
    columns = ("img", "label")
    side = 32
    validation_share = 1 / 10
    class_names = (
        "airplane",
        "automobile",
        "bird",
        "cat",
        "deer",
        "dog",
        "frog",
        "horse",
        "ship",
        "truck",
    )
