"""What a site and a server refuse of each other. Both run in this process, with no Flower."""

import json
import pickle
import re
import stat
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
import torch
from hydra import compose, initialize_config_module
from lightning import Trainer
from omegaconf import OmegaConf
from opacus.accountants import PRVAccountant
from safetensors.torch import load_file, save

import fediod.commands.launch  # noqa: F401  (it registers the schemas)
from fediod import Detector, FederatedStrategy
from fediod.deployment import modes, wire
from fediod.deployment.allowed import Allowed
from fediod.deployment.job import ServerJob
from fediod.deployment.keys import Keys
from fediod.deployment.photos import Photos
from fediod.deployment.site import Site
from fediod.federation.client import Client
from fediod.privacy.accounting import Release
from fediod.privacy.site_ledger import SiteLedger
from fediod.runs.folder import RunFolder
from fediod.runs.job import Job
from fediod.wiring import SILENT
from labelled import fill
from toys import REPOSITORY, markdown_table

pytestmark = pytest.mark.filterwarnings("ignore:The noise will drown")

RECIPE = (
    "data=folder",
    "data.root=all",
    "data.image_size=64",
    "data.batch_size=2",
    "federation.rounds=2",
    "trainer.precision=32-true",
)
ALLOWED = Allowed(
    mechanisms=["gaussian", "adaptive_sigma"],
    backbones=[],
    image_size=128,
    batch_size=3,
    local_steps=10,
    message_mb=64,
)
LEDGER = Path("ledger.json")


@pytest.fixture(autouse=True)
def _photos(_isolate):
    for number, name in enumerate(("train/east", "train/west", "val", "test")):
        fill(f"all/{name}", numbers=range(10 * number, 10 * number + 4))


def make_site(name="east", ledger=LEDGER, epsilon=3, pace=0, precision=32, **allowed):
    trainer = Trainer(strategy=FederatedStrategy(), max_epochs=1, precision=precision, **SILENT)
    photos, ledger = Photos(f"all/train/{name}"), SiteLedger(Path(ledger), epsilon, 1e-5)
    return Site(photos, ledger, replace(ALLOWED, **allowed), trainer, pace)


@dataclass
class Direct:
    """A link that calls the sites. `tamper` may change the answers of the last."""

    sites: list
    tamper: object = None
    names: tuple = ("east", "west")
    most_bytes: int = 64 * 10**6
    _lock: object = field(default_factory=threading.Lock)

    def online(self):
        return set(range(len(self.sites)))

    def ask(self, site, content):
        with self._lock:  # they share torch's generator
            answer = self.sites[site].answer(content)
        return self.tamper(answer) if self.tamper and site == 1 else answer


def link(tamper=None, **options):
    return Direct([make_site(n, f"{n}.json", **options) for n in ("east", "west")], tamper)


def settings(*overrides):
    with initialize_config_module("fediod.conf", version_base="1.3"):
        return OmegaConf.to_container(compose("train", [*RECIPE, *overrides]), resolve=True)


def serve(link, *overrides, out="run"):
    return ServerJob(settings(*overrides), RunFolder(Path(out)), None, link=link, wait=0.1).run()


@pytest.fixture(scope="module")
def state():
    return Detector(["nest", "pole"]).state_dict()


@pytest.fixture
def terms(state):
    return {
        "kind": "terms",
        "run": "first",
        "is_new": True,
        "client": 0,
        "sizes": [4, 4],
        "rounds": 2,
        "fraction": 1,
        "local_steps": 1,
        "batch_size": 2,
        "keep_optimizer_state": True,
        "seed": 0,
        "mechanism": "gaussian",
        "epsilon": 3,
        "delta": 1e-5,
        "clip": 1,
        "multiplier": 2,
        "schedule": None,
        "proximal": None,
        "compression": None,
        "class_names": ["nest", "pole"],
        "model": {},
        "trainable": [name for name in state if name.endswith("norm.bias")],
        "optimization": {"name": "sgd"},
        "gradient_clip": None,
        "clips_by_value": False,
        "image_size": 64,
        "augmentation": None,
    }


def tell(site, header, tensors):
    """Past the checks that an honest server's own classes make."""
    plain = {name: tensor.contiguous() for name, tensor in tensors.items()}
    content = save(plain | {"#header": wire.as_tensor(json.dumps(header).encode())})
    return wire.unpack(site.answer(content), wire.ANSWERS, 10**8)


def turn(site, terms, state, **changes):
    header = {"kind": "turn", "round_index": 0, "last_used": None, "last_rejected": None}
    header |= {name: terms[name] for name in ("run", "clip", "multiplier")}
    return tell(site, header | changes, {name: state[name] for name in terms["trainable"]})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"mechanism": "none"}, "allow.mechanisms"),
        ({"mechanism": "paper_gaussian", "epsilon": 0.01}, "allow.mechanisms"),
        ({"mechanism": "adaptive_sigma"}, "adaptive sigma"),
        ({"schedule": {"name": "AdaptiveSigma", "options": {}}}, "adaptive sigma"),
        ({"noise_seed": 1}, "noise_seed"),
        ({"trust": "central"}, "trust"),
        ({"multiplier": 0}, "multiplier"),
        ({"multiplier": float("nan")}, "malformed"),
        ({"multiplier": 1e-9}, "overspend"),
        ({"multiplier": 1, "epsilon": 0.1}, "overspend"),
        ({"sizes": [400, 4]}, "has 4 images"),
        ({"client": 2}, "has 4 images"),
        ({"rounds": 10**9}, "rounds"),
        ({"local_steps": 11}, "allow.local_steps"),
        ({"sizes": [4, 1], "batch_size": 3}, "allow.batch_size"),
        ({"batch_size": 4}, "allow.batch_size"),
        ({"image_size": 4096}, "allow.image_size"),
        ({"class_names": ["nest", "wire"]}, "classes that the run lacks"),
        ({"model": {"_target_": "pathlib.Path"}}, "can't set Detector's _target_"),
        ({"optimization": {"_target_": "pathlib.Path"}}, "can't set Optimization's _target_"),
        ({"compression": {"name": "pathlib.Path", "options": {}}}, "builds no pathlib.Path"),
        ({"model": {"size": "${oc.env:HOME}"}}, "malformed"),
        ({"model": {"backbone": "local-dir:all/val"}}, "malformed"),
        ({"model": {"backbone": "resnet18"}}, "allow.backbones"),
        ({"model": {"pretrained": True}}, "can't set Detector's pretrained"),
        ({"model": {"size": 3}}, "size can't be 3"),
        ({"model": {"size": "s"}}, "don't fit"),
    ],
)
def test_a_site_refuses_terms_and_then_trains_nothing(terms, state, change, reason):
    site = make_site()
    assert reason in tell(site, terms | change, state)[0].reason
    assert isinstance(turn(site, terms, state)[0], wire.NeedsTerms)
    assert not LEDGER.exists()


def test_a_site_refuses_a_round_that_departs_from_the_terms(terms, state):
    tell(site := make_site(), terms, state)
    name = terms["trainable"][0]
    for weights, change, reason in (
        (state, {"multiplier": 1}, "other noise"),
        (state, {"clip": 0}, "clip"),
        (state, {"round_index": -1}, "no turn"),
        (state, {"round_index": 2}, "no turn"),
        (state | {name: torch.zeros(1)}, {}, "don't fit"),
        (state | {name: state[name] * torch.nan}, {}, "not finite"),
    ):
        assert reason in turn(site, terms, weights, **change)[0].reason
    assert not LEDGER.exists()


def test_a_site_refuses_what_is_no_message_or_too_large(terms, state):
    site = make_site(message_mb=1)
    assert "1,000,000 are allowed" in tell(site, terms, state)[0].reason
    answer, _ = wire.unpack(site.answer(pickle.dumps(terms)), wire.ANSWERS, 10**6)
    assert "not in fediod's format" in answer.reason


def test_a_repeated_round_is_charged_again_and_a_restart_or_a_new_run_refunds_nothing(terms, state):
    tell(site := make_site(), terms, state)
    (header, first), (_, second) = (turn(site, terms, state) for _ in range(2))
    assert header.metrics == {}
    assert set(first) == {"update"}  # no buffer, and nothing but noised values
    assert len(first["update"]) == sum(state[name].numel() for name in terms["trainable"])
    assert (first["update"] - second["update"]).std() == pytest.approx(2 * 2**0.5, rel=0.05)
    assert "overspend" in turn(site, terms, state)[0].reason

    restarted, again = make_site(), terms | {"run": "second"}
    assert "overspend" in tell(restarted, again, state)[0].reason
    assert isinstance(tell(restarted, again | {"is_new": False}, state)[0], wire.Accepted)
    assert "overspend" in turn(restarted, again, state)[0].reason


def test_declared_classes_hide_which_of_them_a_site_has():
    fill("poles", numbers=[0, 2])
    for root in ("poles", "all/train/east"):
        with pytest.raises(ValueError, match="classes that the run lacks"):
            Photos(root, class_names=["nest", "pole"]).dataset(["pole"], 64, None)


def test_nothing_leaves_unless_the_ledger_is_on_disk(terms, state):
    tell(site := make_site(ledger="no/such/folder.json"), terms, state)
    answer, tensors = turn(site, terms, state)
    assert (answer.reason, tensors) == ("It failed, and its own output says why.", {})


def test_a_photo_that_fails_shows_neither_in_the_answer_nor_in_its_time(terms, state):
    site, terms = make_site(epsilon=8, pace=1.5, batch_size=4), terms | {"batch_size": 4}
    Path("all/train/east/0.png").unlink()
    tell(site, terms, state)
    with pytest.warns(UserWarning, match="counts as zero"):
        started, (answer, _) = time.monotonic(), turn(site, terms, state)
    assert isinstance(answer, wire.Update)
    assert time.monotonic() - started >= 1.5


def test_a_record_moves_an_update_by_the_clip_at_most_whatever_the_weights(terms, state):
    hostile = {name: t * 30 if name.endswith("weight") else t for name, t in state.items()}
    terms |= {"batch_size": 4, "clip": 1e-9, "multiplier": 1e-9, "is_new": False}
    site = make_site(batch_size=4)
    site._ledger.charge = lambda *releases: None  # it would refuse so little noise
    for weights, least in ((state, 1e-10), (hostile, 0)):
        tell(site, terms, weights)
        assert least <= turn(site, terms, weights)[1]["update"].norm() <= 4.001e-9


@pytest.mark.parametrize("share", [0, 1 - 2**-20])
def test_an_update_is_too_coarse_to_show_the_steps_of_its_noise(terms, state, share):
    if share:  # with which a server can make the noise as much larger as it likes
        terms["schedule"] = {"name": "AdaptiveClip", "options": {"share": share}}
    tell(site := make_site(), terms, state)
    update = turn(site, terms, state)[1]["update"][:-1]
    steps = update * (1 - share) ** 0.5 / terms["multiplier"] * 256
    assert steps.equal(steps.round())
    assert steps.std() == pytest.approx(256, rel=0.05)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"pace": float("inf")}, "pace"), ({"precision": "bf16-true"}, "32-true or bf16-mixed")],
)
def test_a_site_refuses_its_own_setting_before_it_costs_a_round(options, reason):
    with pytest.raises(ValueError, match=reason):
        make_site(**options)


def test_the_runs_that_a_ledger_admits_stay_within_its_budget_by_another_accountant():
    accountant = PRVAccountant()
    for run in range(20):
        releases, ledger = Release("gaussian", 4 + run, 0.2, 20), SiteLedger(LEDGER, 3, 1e-5)
        try:
            ledger.charge(replace(releases, count=1), releases)
        except ValueError:
            break
        accountant.history.append((releases.noise_multiplier, 0.2, 20))
    assert 2 <= len(accountant.history) < 20
    assert accountant.get_epsilon(1e-5) <= sum(r.epsilon for r in ledger.reservations) <= 3


@pytest.mark.parametrize("budget", [(1, 1e-5), (8, 1e-7)])
def test_a_lowered_budget_stops_a_run_that_was_reserved_under_a_higher_one(budget):
    run = Release("gaussian", 1.5, 0.5, 10)
    SiteLedger(LEDGER, 8, 1e-5).charge(first := replace(run, count=1), run)
    with pytest.raises(ValueError, match="overspend"):
        SiteLedger(LEDGER, *budget).charge(first, replace(run, count=9))
    (restored := SiteLedger(LEDGER, 8, 1e-5)).charge(first, replace(run, count=9))
    assert [reservation.made for reservation in restored.reservations] == [2]


@pytest.mark.parametrize(
    ("first", "second"),
    [("all", "all/train/east"), ("all/train/east", "all"), ("all/train/east", "links")],
)
def test_another_way_to_the_same_photos_starts_no_new_budget(first, second):
    Path("links").mkdir()
    Path("links/east").symlink_to(Path("all/train/east").resolve())
    with SiteLedger.locked(path := Photos(first).ledger_path(), 3, 1e-5):
        assert Photos(first).ledger_path() == path
        with pytest.raises(ValueError, match=re.escape(f"ledger={path}")):
            Photos(second).ledger_path()


def test_a_ledger_is_never_shared_or_silently_begun_anew():
    with SiteLedger.locked(LEDGER, 3, 1e-5), pytest.raises(ValueError, match="Another process"):
        SiteLedger.locked(Path("all/../ledger.json"), 3, 1e-5).__enter__()
    LEDGER.write_text("{}")
    with pytest.raises(ValueError, match="damaged"):
        SiteLedger(LEDGER, 3, 1e-5)


def test_a_recipe_fits_a_budget_of_its_own_epsilon_once():
    summary = serve(link())
    assert summary["sites"] == {"east": 4, "west": 4}
    (reservation,) = json.loads(Path("east.json").read_text())["reservations"]
    assert [reservation["releases"]] == summary["privacy"]["releases"]
    assert reservation["made"] == 2
    with pytest.raises(ValueError, match="east refuses: The run would overspend"):
        serve(link(), out="again")
    assert not Path("again").exists()


def test_a_run_that_was_cut_off_in_its_first_round_goes_on_with_what_it_reserved():
    def cut_off(content):
        if wire.unpack(content, wire.ANSWERS, 10**8)[1]:
            raise ConnectionError
        return content

    with pytest.raises(ConnectionError):
        serve(link(cut_off))
    (releases,) = serve(link())["privacy"]["releases"]
    (reservation,) = json.loads(Path("west.json").read_text())["reservations"]
    assert reservation["made"] == releases["count"] == 2


@pytest.mark.usefixtures("one_thread")  # Muon and top-k magnify a last bit
def test_momentum_and_compression_carry_over_as_in_the_simulation():
    recipe = ("privacy=none", "compression=topk", "algorithm=fedprox", "optimization.name=muon")
    serve(link(mechanisms=["none"]), *recipe)
    Job(settings(*recipe), RunFolder(Path("simulated")), None).run()
    models = (load_file(f"{run}/model.safetensors") for run in ("run", "simulated"))
    torch.testing.assert_close(*models)


@pytest.mark.filterwarnings("ignore:The site west gave no")
def test_a_turn_that_never_arrives_leaves_the_reply_before_it_used(monkeypatch):
    ask, settle, fates = Direct.ask, Client.settle, []

    def lose_wests_second_turn(link, site, content):
        request, _ = wire.unpack(content, wire.REQUESTS, link.most_bytes)
        lost = site == 1 and getattr(request, "round_index", None) == 1
        return None if lost else ask(link, site, content)

    def note(client, earlier, *, used, rejected):
        fates.append((client.index, used))
        settle(client, earlier, used=used, rejected=rejected)

    monkeypatch.setattr(Direct, "ask", lose_wests_second_turn)
    monkeypatch.setattr(Client, "settle", note)
    serve(link(mechanisms=["none"]), "privacy=none", "compression=topk", "federation.rounds=3")
    assert [used for index, used in fates if index == 1] == [False, True]


@pytest.mark.parametrize(
    "forged",
    [
        lambda update: wire.pack(wire.Update(metrics={}), {"update": update * torch.nan}),
        lambda update: wire.pack(wire.Update(metrics={}), {"update": update[1:]}),
        lambda update: wire.pack(wire.Update.model_construct(metrics={"val/map50": 1.0})),
        lambda update: pickle.dumps(update),
    ],
)
def test_the_server_leaves_out_a_forged_reply(forged):
    def tamper(content):
        _, tensors = wire.unpack(content, wire.ANSWERS, 10**8)
        return forged(tensors["update"]) if tensors else content

    with pytest.warns(UserWarning, match="left out|The run goes on"):
        total = serve(link(tamper), "federation.rounds=1")["total"]
    assert (total["lost"] + total["rejected"], total["skipped"]) == (1, 0)
    assert all(tensor.isfinite().all() for tensor in load_file("run/model.safetensors").values())


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ("privacy.trust=central", "central trust"),
        ("privacy.trust=distributed encryption=ckks", "distributed trust"),
        ("encryption=ckks", "no key holder"),
        ("privacy.unit=client", "per-client"),
        ("privacy=adaptive_sigma", "adaptive sigma"),
        ("privacy.noise_seed=0", "remove the noise"),
        ("privacy=none algorithm=scaffold", "SCAFFOLD"),
        ("attack=sign_flip", "for simulation"),
        ("federation.baseline=centralised", "baseline"),
        ("federation.clients=3", "keys of 2 sites"),
    ],
)
def test_the_server_refuses_a_mode_before_it_asks_a_site(overrides, reason):
    with pytest.raises(ValueError, match=reason):
        serve(Direct([]), *overrides.split())


def test_the_server_names_the_sites_that_never_came():
    with pytest.raises(ConnectionError, match="still missing: west"):
        serve(Direct([make_site()]))


def test_the_manual_lists_what_is_refused():
    table = markdown_table(("Refused", "Because", "Instead"), [row[1:] for row in modes.REFUSED])
    assert table in (REPOSITORY / "docs/deployment.md").read_text()


def test_keys_are_private_and_never_overwritten(cli):
    assert cli("keys", "server=[example.invalid,127.0.0.1]", "site=east").code == 0
    for name in ("server", "east"):
        assert stat.S_IMODE(Path(f"keys/{name}.key").stat().st_mode) == 0o600
    assert list(Keys(Path("keys")).sites()) == ["east"]
    assert "never overwritten" in cli("keys", "site=east").err
    assert "name has letters" in cli("keys", "site=../east").err
    assert "Leave out any port" in cli("keys", "server=host:1", "out=other").err
    Path("keys/west.pub").write_text("not a key")
    with pytest.raises(ValueError, match="no ECDSA public key"):
        Keys(Path("keys")).sites()
