"""The server. All the cells of a sweep share one simulation, so Ray starts once."""

import json
import time
from dataclasses import asdict

from flwr.app import ArrayRecord, ConfigRecord, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import (
    DifferentialPrivacyClientSideFixedClipping,
    DifferentialPrivacyServerSideFixedClipping,
    FedAvg,
    Strategy,
)
from flwr.simulation import run_simulation

from benchmarks.peers.flower.client import client_app
from benchmarks.peers.protocol import Call, Outcome
from benchmarks.peers.work import Recipe, Work, load_recipes

_POLL_SECONDS = 0.02  # Flower's 0.1 would leave short rounds waiting


def main() -> None:
    call = Call.from_command_line()
    setting, server = call.setting, ServerApp()
    work = Work.load(call.reference)

    @server.main()
    def run_cells(grid: Grid, context: object) -> None:
        grid.pull_interval = _POLL_SECONDS
        start = ArrayRecord(work.network.state_dict())
        recipes = load_recipes(call.reference, setting)
        call.answer([train(call, grid, work, start, recipe) for recipe in recipes])

    run_simulation(
        server,
        client_app(clips=setting.get("clipping") == "client"),
        num_supernodes=len(work.labels),
        backend_config={
            "client_resources": {"num_cpus": 1, "num_gpus": 0},
            "init_args": {"num_cpus": setting["actors"], "log_to_driver": False},
        },
    )


def train(call: Call, grid: Grid, work: Work, start: ArrayRecord, recipe: Recipe) -> Outcome:
    order = {"reference": str(call.reference), "setting": call.setting, "recipe": asdict(recipe)}
    ticks: list[float] = []
    result = strategy(recipe, len(work.labels), call.setting.get("clipping", "server")).start(
        grid,
        start,
        recipe.rounds,
        train_config=ConfigRecord({"order": json.dumps(order)}),
        evaluate_fn=lambda *_: ticks.append(time.time()),  # before the first round, and after each
    )
    # Flower carries on without clients that fail, which would look like speed.
    replies = [metrics["replies"] for metrics in result.train_metrics_clientapp.values()]
    if replies != [recipe.cohort] * recipe.rounds:
        raise RuntimeError(f"Each round needs {recipe.cohort} replies, and they had {replies}.")
    work.network.load_state_dict(result.arrays.to_torch_state_dict())
    return Outcome(ticks[1:], work.accuracy())


def strategy(recipe: Recipe, clients: int, clipping: str) -> Strategy:
    averaging = FedAvg(
        fraction_train=recipe.cohort / clients,
        fraction_evaluate=0,
        min_train_nodes=recipe.cohort,
        min_available_nodes=clients,
        train_metrics_aggr_fn=lambda replies, _: MetricRecord({"replies": len(replies)}),
    )
    if recipe.noised_unit != "client":
        return averaging
    wrapper = {
        "client": DifferentialPrivacyClientSideFixedClipping,
        "server": DifferentialPrivacyServerSideFixedClipping,
    }[clipping]
    return wrapper(averaging, recipe.noise_multiplier, recipe.clip, recipe.cohort)


if __name__ == "__main__":
    main()
