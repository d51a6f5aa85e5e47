"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009)."""

from fediod.datamodules.parquet import ParquetData

_FINE_CLASSES = """
apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly
camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup
dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower
leopard lion lizard lobster man maple_tree motorcycle mountain mouse mushroom oak_tree orange orchid
otter palm_tree pear pickup_truck pine_tree plain plate poppy porcupine possum rabbit raccoon ray
road rocket rose sea seal shark shrew skunk skyscraper snail snake spider squirrel streetcar
sunflower sweet_pepper table tank telephone television tiger tractor train trout tulip turtle
wardrobe whale willow_tree wolf woman worm
"""


class Cifar10Data(ParquetData):
    """Images [3, 32, 32] from 0 to 1. The last tenth of the training file is for validation."""

    repository = "uoft-cs/cifar10"
    revision = "0b2714987fa478483af9968de7c934580d0bb9a2"
    folder = "plain_text"
    columns = ("img", "label")
    side = 32
    validation_share = 1 / 10
    class_names: tuple[str, ...] = (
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


class Cifar100Data(Cifar10Data):
    """As CIFAR-10, with the 100 fine classes."""

    repository = "uoft-cs/cifar100"
    revision = "aadb3af77e9048adbea6b47c21a81e47dd092ae5"
    folder = "cifar100"
    columns = ("img", "fine_label")
    class_names = tuple(_FINE_CLASSES.split())
