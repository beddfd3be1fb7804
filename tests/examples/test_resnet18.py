import numpy as np
import pytest

import layerkit as lk


def test_has_the_published_number_of_parameters(example):
    model = example("resnet18").ResNet18().eval()
    assert sum(p.size for p in model.parameters()) == 11_689_512
    assert model(np.ones((1, 3, 33, 40), np.float32)).shape == (1, 1000)


def torch_resnet18(torch):
    nn = torch.nn

    class Block(nn.Module):
        def __init__(self, before, width):
            super().__init__()
            stride = width // before
            self.conv1 = nn.Conv2d(before, width, 3, stride, 1, bias=False)
            self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
            self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
            shortcut = nn.Conv2d(before, width, 1, stride, bias=False), nn.BatchNorm2d(width)
            self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

        def forward(self, x):
            y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
            return (y + self.downsample(x)).relu()

    steps = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64)}
    steps |= {"relu": nn.ReLU(), "pool": nn.MaxPool2d(3, 2, 1)}
    for i, (before, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        steps[f"layer{i}"] = nn.Sequential(Block(before, width), Block(width, width))
    steps |= {"mean": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    model = nn.Sequential()
    for name, step in steps.items():
        model.add_module(name, step)
    return model.eval()


@pytest.fixture
def weights(example):
    pytest.importorskip("huggingface_hub")
    return example("resnet18").download_weights()


@pytest.mark.slow
def test_the_published_weights_give_the_logits_of_pytorch(example, weights):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    ours, theirs = example("resnet18").pretrained(weights), torch_resnet18(torch)
    theirs.load_state_dict(load_file(weights))
    for shape in [(2, 3, 224, 224), (1, 3, 97, 130)]:
        x = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
        with lk.no_grad(), torch.no_grad():
            logits, expected = ours(x).data, theirs(torch.from_numpy(x)).numpy()
        np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4, strict=True)


@pytest.mark.slow
def test_classifies_pictures(example, weights, tmp_path, capsys):
    image = pytest.importorskip("PIL.Image")
    image.new("L", (300, 200), 255).save(path := tmp_path / "a white page.png")
    resnet18 = example("resnet18")
    np.testing.assert_allclose(
        resnet18.read_image(path)[:, 9, 9], (1 - resnet18.MEAN) / resnet18.STD
    )
    resnet18.main([str(path), "--weights", weights])
    assert capsys.readouterr().out.startswith(f"{path}: class ")
