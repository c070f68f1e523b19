import pytest
import torch
from torch.testing import assert_close

from graphtree_hf.nn.scatter import scatter_max, scatter_mean, scatter_softmax, scatter_sum


def build_random_rows(seed):
    torch.manual_seed(seed)
    return (100 * torch.randn(30, 2, 3, dtype=torch.double)).requires_grad_(), torch.randint(1, 6, (30,))


def assert_same(actual, expected, values):
    assert_close(actual, expected)
    weights = torch.randn_like(actual)
    assert_close(*(torch.autograd.grad((result * weights).sum(), values) for result in (actual, expected)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("operation", "plain"), [(scatter_sum, torch.sum), (scatter_mean, torch.mean), (scatter_max, torch.amax)]
)
def test_reductions(operation, plain, seed, scatter_backend):
    values, group = build_random_rows(seed)
    expected = [plain(values[group == g], 0) if g in group else torch.zeros_like(values[0]) for g in range(7)]
    assert_same(operation(values, group, 7), torch.stack(expected), values)


@pytest.mark.parametrize("seed", range(3))
def test_softmax(seed, scatter_backend):
    values, group = build_random_rows(seed)
    expected = torch.stack([(values[i] - values[group == group[i]].logsumexp(0)).exp() for i in range(30)])
    assert_same(scatter_softmax(values, group, 7), expected, values)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_long_half_precision_mean(dtype, scatter_backend):
    values = torch.full((100_000, 1), 3.0, dtype=dtype)
    assert_close(scatter_mean(values, torch.zeros(100_000, dtype=int), 1), values[:1])


def test_compiles_as_one_graph():
    values, group = build_random_rows(0)
    compiled = torch.compile(scatter_softmax, fullgraph=True, backend="eager")
    assert_close(compiled(values, group, 7), scatter_softmax(values, group, 7))
