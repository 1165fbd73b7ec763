import jax
import numpy as np
import pytest
import safetensors.numpy

from jaxcap.errors import JaxcapError
from jaxcap.nn.encoders import load_encoder

torch = pytest.importorskip("torch")

from jaxcap.bench.baseline.resnet import resnet  # noqa: E402

LAYOUTS = {"resnet18": ((2, 2, 2, 2), False), "resnet50": ((3, 4, 6, 3), True)}


def assert_agrees(encoder, oracle):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
    normalised = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        expected = oracle(torch.tensor(normalised).float().permute(0, 3, 1, 2)).permute(0, 2, 3, 1).numpy()
    assert expected.std() > 0.01
    actual = jax.jit(encoder.apply)(encoder.params, pixels)
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=1e-3 * expected.std())


def random_weights(oracle):
    torch.manual_seed(0)
    for name, tensor in oracle.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 1.5) if name.endswith(("weight", "var")) else (-0.2, 0.2)))
    return {name: tensor.numpy() for name, tensor in oracle.state_dict().items()}


@pytest.mark.parametrize("bottleneck", [False, True])
def test_a_local_file_matches_pytorch(bottleneck, tmp_path):
    oracle = resnet((2, 1, 1, 1), bottleneck)
    safetensors.numpy.save_file(random_weights(oracle), tmp_path / "model.safetensors")
    assert_agrees(load_encoder(str(tmp_path / "model.safetensors")), oracle)


@pytest.mark.parametrize("name", LAYOUTS)
def test_published_weights_match_pytorch(name, real_data):
    encoder, oracle = load_encoder(name), resnet(*LAYOUTS[name])
    weights = safetensors.numpy.load_file(encoder.weights_file)
    oracle.load_state_dict({key: torch.tensor(value) for key, value in weights.items() if key[:3] != "fc."})
    assert_agrees(encoder, oracle)


def test_other_files_are_refused(tmp_path):
    file = tmp_path / "model.safetensors"
    file.write_text("not weights")
    with pytest.raises(JaxcapError, match="cannot be read as a safetensors"):
        load_encoder(str(file))
    safetensors.numpy.save_file({"features.0.weight": np.zeros((4, 3, 3, 3), np.float32)}, file)
    with pytest.raises(JaxcapError, match="not a ResNet"):
        load_encoder(str(file))
