import pytest
import torch

from fediod import Classifier, load_model, save_model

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
