"""Who holds what. Label counts are private, so only `fediod inspect` shows them, never a run."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from omegaconf import DictConfig

from fediod.datamodules.partition import Natural, labels_of, owners_of
from fediod.federation.records import Records
from fediod.federation.shards import Shards
from fediod.runs.files import png, write, write_table
from fediod.wiring import build, build_strategy

FILES = ("clients.png", "clients.csv")
_LONGEST_NAME = 24
_MOST_NUMBERED = 25  # clients, and classes, whose counts still fit in the cells


def show_holdings(config: DictConfig, out: Path) -> None:
    """Deal the training data as a run with the same settings does, and draw the result."""
    federation = build_strategy(config, ledger_path=None).federation
    data = build(config.data)
    data.prepare_data()
    data.setup("fit")
    dataset = Records.from_loader(data.train_dataloader()).dataset
    shards = Shards(dataset, federation.clients, federation.partition, federation.seed)

    known = dict(enumerate(getattr(data, "class_names", ())))
    labels = labels_of(dataset)
    classes = np.union1d(labels, np.arange(len(known)))
    names = [known.get(label, "(empty)" if label == -1 else str(label)) for label in classes]
    columns = np.searchsorted(classes, labels)
    hands = (columns[shards[client]] for client in range(federation.clients))
    counts = np.stack([np.bincount(hand, minlength=len(classes)) for hand in hands])

    sites = []
    if isinstance(federation.partition, Natural) and getattr(data, "sites", None):
        owners = owners_of(dataset)
        held = (np.unique(owners[shards[client]]) for client in range(federation.clients))
        sites = [printable(" + ".join(data.sites[site] for site in own)) for own in held]

    picture, table = (out / name for name in FILES)
    title = f"{len(labels):,} records, partition {config.federation.partition}"
    with matplotlib.rc_context({"text.parse_math": False}):  # a class may have a $ in its name
        write(picture, png(holdings_figure(counts, names, title, sites)))
    rows = (
        {"client": client}
        | ({"sites": sites[client]} if sites else {})
        | {f"class {name}": n for name, n in zip(names, row, strict=True)}
        for client, row in enumerate(counts.tolist())
    )
    write_table(table, rows)
    print(f"{title}: a client holds {min(shards.sizes):,} to {max(shards.sizes):,}.")
    print(f"Who holds what (as private as the labels): {picture}, {table}")


def printable(text: str) -> str:
    """A zip file from Windows can leave names that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def holdings_figure(
    counts: NDArray, class_names: Sequence[str], title: str, sites: Sequence[str] = ()
) -> Figure:
    """Counts [clients, classes] as a heat map, under each client's total."""
    clients, classes = counts.shape
    numbered = max(clients, classes) <= _MOST_NUMBERED
    if crowded := clients > _MOST_NUMBERED:  # too many to find one, so put like ones together
        counts = counts[np.lexsort((counts.sum(1), counts.argmax(1)))]
    width, height = np.clip(0.5 * clients, 3.5, 12), max(classes * (0.3 if numbered else 0.13), 1.5)
    figure = Figure(figsize=(width + 2.2, height + 2.2), layout="constrained")
    totals, cells = figure.subplots(2, sharex=True, height_ratios=(1.1, height))

    totals.stairs(counts.sum(1), np.arange(clients + 1) - 0.5, fill=True, color="0.6")
    totals.set(title=title, ylabel="records")
    image = cells.imshow(
        counts.T,
        "Blues",
        norm=PowerNorm(0.5, vmin=0),  # so that a few records differ from none
        aspect="auto",
        interpolation="nearest",
    )
    figure.colorbar(image, ax=cells, label="records", aspect=8 * height)
    cells.set_yticks(range(classes), class_names, fontsize=9 if numbered else 7)
    cells.xaxis.set_major_locator(MaxNLocator(10 if crowded else _MOST_NUMBERED, integer=True))
    cells.set_xlabel("clients, by commonest class and then by size" if crowded else "client")
    if sites and not crowded:
        ticks = [f"{client}: {names[:_LONGEST_NAME]}" for client, names in enumerate(sites)]
        cells.set_xticks(range(clients), ticks, rotation=30, ha="right")
    for client, label in np.argwhere(counts) if numbered else ():
        colour = "w" if (count := counts[client, label]) > counts.max() / 3 else "k"
        cells.text(client, label, str(count), ha="center", va="center", c=colour, fontsize=8)
    return figure
