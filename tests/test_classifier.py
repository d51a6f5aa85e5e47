import shutil
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from test_data import write_cifar

from fediod import Cifar10Data, Classifier, load_model, load_weights, save_model
from fediod.datamodules import feature_cache
from fediod.datamodules.feature_cache import cached_features
from fediod.lightning_modules.classifier.deskew import deskew

CPU = torch.device("cpu")
DIGITS = list("0123456789")


@pytest.mark.parametrize(
    ("network", "channels", "side", "weights"),
    [
        ("tanh_cnn", 1, 28, 20_746),
        ("linear", 1, 28, 7_850),
        ("mlp", 1, 28, 199_210),
        ("pfl_cnn", 3, 32, 1_626_442),
        ("opacus_cnn", 1, 28, 26_010),
    ],
)
def test_each_network_has_its_known_size_and_is_rebuilt(network, channels, side, weights):
    module = Classifier(DIGITS, channels=channels, side=side, network=network).eval()
    images = torch.rand(2, channels, side, side)
    assert sum(weight.numel() for weight in module.parameters()) == weights
    save_model(module, "model.safetensors")
    torch.testing.assert_close(load_model("model.safetensors")(images), module(images))


@pytest.fixture
def offline_timm(monkeypatch):
    """Random weights stand for the public ones. The list tells which builds asked for those."""
    timm = pytest.importorskip("timm")
    create, asked = timm.create_model, []

    def create_model(name, pretrained, **options):
        asked.append(pretrained)
        return create(name, pretrained=False, **options)

    monkeypatch.setattr(timm, "create_model", create_model)
    return asked


@pytest.fixture
def computed(monkeypatch):
    """The size of each set of images whose features were computed, from an empty cache."""
    compute, sizes = feature_cache._compute, []

    def counted(images, *others):
        sizes.append(len(images))
        return compute(images, *others)

    monkeypatch.setattr(feature_cache, "_compute", counted)
    feature_cache._load_or_compute.cache_clear()
    return sizes


@pytest.mark.parametrize(
    "options",
    [
        {"features": "scattering"},
        {"features": "scattering", "deskew": True},
        {"features": "test_vit@32"},
        {"features": "test_resnet@32"},  # it has BatchNorm
    ],
)
@pytest.mark.parametrize(("channels", "side"), [(1, 28), (3, 17)])
def test_features_depend_on_their_own_image_alone(offline_timm, options, channels, side):
    (features,) = Classifier(DIGITS, channels=channels, side=side, **options).train().features
    images, others = torch.rand(2, 4, channels, side, side)
    others[0], others[1] = images[0], 0
    first, second = features(images), features(others)
    assert first.shape == (4, features.count)
    assert first[0].equal(second[0])
    assert not first[2].equal(second[2])
    assert second.isfinite().all()


def test_scattering_tells_directions_apart_and_hardly_sees_a_shift():
    stripes = (torch.arange(29) * 2.0).sin().expand(28, -1) / 2 + 0.5
    images = torch.stack([stripes[:, :-1], stripes[:, 1:], stripes[:, 1:].T])[:, None]
    plain, shifted, turned = Classifier(DIGITS, features="scattering").features[0](images)
    assert (images[0] - images[1]).norm() > (images[0] - images[2]).norm()
    assert (plain - shifted).norm() < 0.6 * (plain - turned).norm()


def test_deskewing_gives_two_hands_the_same_stroke():
    y, x = torch.meshgrid(*[torch.arange(28.0) - 13.5] * 2, indexing="ij")
    upright = torch.exp(-(x**2) / 4 - (y / 8) ** 4)
    slanted = torch.exp(-((x - 3 - y / 2) ** 2) / 4 - ((y + 2) / 6) ** 4)
    first, second = deskew(torch.stack([upright, slanted])[:, None])
    assert (first - second).norm() < 0.05 * first.norm()


def test_features_are_computed_once_for_the_same_images_and_extractor(offline_timm, computed):
    def extractor(seed=0, side=32):
        torch.manual_seed(seed)
        return Classifier(DIGITS, features=f"test_resnet@{side}").features[0]

    images = torch.randint(256, (3, 3, 8, 8), dtype=torch.uint8)
    first = cached_features(images, extractor(), CPU)
    assert first.equal(extractor()(images / 255))
    assert cached_features(images.clone(), extractor(), CPU) is first
    feature_cache._load_or_compute.cache_clear()
    assert cached_features(images, extractor(), CPU).equal(first)
    assert computed == [3]

    cached_features(images, extractor(seed=1), CPU)
    cached_features(images, extractor(side=48), CPU)
    images[2, 2, 7, 7] += 1
    cached_features(images, extractor(), CPU)
    assert computed == [3] * 4


def test_the_cache_is_its_owners_alone_and_survives_damage(tmp_path, computed):
    (features,) = Classifier(DIGITS, features="scattering").features
    images = torch.randint(256, (3, 1, 28, 28), dtype=torch.uint8)
    first = cached_features(images, features, CPU)
    (file,) = tmp_path.rglob("*.npy")
    assert file.parent.stat().st_mode & 0o077 == 0

    file.write_bytes(file.read_bytes()[:-10])
    feature_cache._load_or_compute.cache_clear()
    assert cached_features(images, features, CPU).equal(first)

    shutil.rmtree(file.parent)
    file.parent.touch()
    feature_cache._load_or_compute.cache_clear()
    with pytest.warns(UserWarning, match="can't be kept"):
        assert cached_features(images, features, CPU).equal(first)


def test_a_backbone_is_stored_with_the_model_but_is_no_part_of_a_round(
    cli, summary, offline_timm, computed
):
    write_cifar(Path("cifar"), rows=40)
    data = ("data=cifar10", "data.root=cifar")
    model = ("model.features=test_vit@32+test_resnet@48", "federation.rounds=2")
    assert cli("train", *data, *model, "data.batch_size=4", "out=run").code == 0
    assert computed == [36, 36, 4, 4, 40, 40]
    (checkpoint,) = Path("run").rglob("*.ckpt")
    assert set(torch.load(checkpoint)["state_dict"]) == {"network.1.weight", "network.1.bias"}

    offline_timm.clear()
    module, source = load_model("run/model.safetensors"), Cifar10Data(root="cifar")
    assert deepcopy(module).features[0] is module.features[0]
    images = source.load("test").tensors[0]
    source.features = module.features
    assert module(images).any()
    torch.testing.assert_close(module(images), module(source.load("test").tensors[0]))
    assert computed == [36, 36, 4, 4, 40, 40]  # so the stored backbone is the one that trained
    load_weights(module, checkpoint)

    cli("evaluate", "weights=run/model.safetensors", *data, "out=again")
    assert summary("again")["test"] == summary("run")["test"]
    assert set(offline_timm) == {False}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"network": "vgg"}, "Unknown network"),
        ({"features": "scatter"}, "Unknown features"),
        ({"features": "resnet18.no_such_tag"}, "Unknown features"),
        ({"features": "resnet18@big"}, "from 32 to 1024"),
        ({"features": "scattering", "network": "pfl_cnn"}, "needs pixels"),
        ({"deskew": True}, "needs features=scattering"),
    ],
)
def test_unfit_options_are_refused(offline_timm, options, cause):
    with pytest.raises(ValueError, match=cause):
        Classifier(DIGITS, **options)
