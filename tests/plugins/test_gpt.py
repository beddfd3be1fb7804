"""A small GPT with a custom layer in it trains as its twin in PyTorch does."""

import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L

torch = pytest.importorskip("torch")
nn = torch.nn
WORDS, WIDTH, HEADS = 11, 8, 2


class SnakeFunction(lk.Function):
    """y = x + sin(a x)² / a"""

    signature = "x: ... n, a: n"

    def forward(self, inputs):
        x, a = inputs
        return x + np.sin(a * x) ** 2 / a

    def backward(self, inputs, grad_outputs):
        x, a = inputs
        (gy,) = grad_outputs
        slope = np.sin(2 * a * x)
        ga = gy * (x * slope / a - (np.sin(a * x) / a) ** 2)
        return gy * (1 + slope), lk.unbroadcast(ga, a.shape)


class GPT(lk.Link):
    def __init__(self):
        super().__init__()
        self.a = lk.Parameter(np.ones(WIDTH, np.float32))
        self.words = L.Embedding(WORDS, WIDTH)
        self.conv = L.Conv1d(WIDTH, WIDTH, 3, groups=WIDTH)
        self.norm = L.LayerNorm(WIDTH)
        self.attention = L.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.up = L.Linear(WIDTH, 2 * WIDTH)

    def forward(self, tokens, targets):
        x = self.words(tokens)
        x = x + self.conv(F.pad(x.mT, (2, 0))).swapaxes(1, 2)
        h = self.norm(x)
        x = x + self.attention(h, h, h, need_weights=False, is_causal=True)[0]
        gate, value = F.split(self.up(x), WIDTH, axis=-1)
        x = x + F.silu(gate) * SnakeFunction.apply(value, self.a)
        logits = F.einsum("btd,wd->bwt", x, self.words.weight)
        drift = abs(F.logsumexp(logits, 1)).mean()
        return F.cross_entropy(logits, targets, label_smoothing=0.1) + 0.01 * drift


class Twin(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Parameter(torch.ones(WIDTH))
        self.words = nn.Embedding(WORDS, WIDTH)
        self.conv = nn.Conv1d(WIDTH, WIDTH, 3, groups=WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.up = nn.Linear(WIDTH, 2 * WIDTH)

    def forward(self, tokens, targets):
        x = self.words(tokens)
        x = x + self.conv(nn.functional.pad(x.mT, (2, 0))).mT
        h, is_later = self.norm(x), torch.ones(x.shape[1], x.shape[1]).triu(1).bool()
        x = x + self.attention(h, h, h, attn_mask=is_later)[0]
        gate, value = self.up(x).chunk(2, -1)
        x = x + nn.functional.silu(gate) * (value + torch.sin(self.a * value) ** 2 / self.a)
        logits = (x @ self.words.weight.T).mT
        drift = logits.logsumexp(1).abs().mean()
        return nn.functional.cross_entropy(logits, targets, label_smoothing=0.1) + 0.01 * drift


def initialize(link):
    if isinstance(link, L.Linear | L.Embedding):
        lk.initializers.Normal(0.3)(link.weight)


@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-12), ("float32", 1e-5)])
def test_three_steps(dtype, error):
    model, twin = GPT().apply(initialize).astype(dtype), Twin().to(getattr(torch, dtype))
    twin.load_state_dict({key: torch.tensor(a) for key, a in model.state_dict().items()})
    model.norm.requires_grad_(False)
    twin.norm.requires_grad_(False)
    optimizer = lk.optimizers.SGD(model.parameters(), 0.5)
    text = np.random.default_rng(0).integers(WORDS, size=(3, 6))
    batch = text[:, :-1], text[:, 1:]
    for _ in range(3):
        model.zero_grad()
        twin.zero_grad()
        loss, expected = model(*batch), twin(*map(torch.tensor, batch))
        loss.backward()
        expected.backward()
        np.testing.assert_allclose(loss.data, expected.detach().numpy(), error, strict=True)
        assert lk.clip_grad_norm(model.parameters(), 0.2) > 0.2
        nn.utils.clip_grad_norm_(twin.parameters(), 0.2)
        optimizer.step()
        for name, parameter in model.named_parameters():
            theirs = twin.get_parameter(name)
            if theirs.grad is None:
                assert parameter.grad is None
            else:
                np.testing.assert_allclose(
                    parameter.grad, theirs.grad.numpy(), 0, error, strict=True
                )
                theirs.data -= 0.5 * theirs.grad
