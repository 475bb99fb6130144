import pytest
import torch

from tcmbn_lightning.nn.lookups import dots, rectified, sums

USES = {
    "dots": lambda x, rows, table, labels, units: dots(x, rows, table, labels),
    "sums": lambda x, rows, table, labels, units: sums(len(x), rows, units[:, 0], table, labels),
    "rectified": lambda x, rows, table, labels, units: rectified(units + 0, x, rows, table, labels),
}


@pytest.mark.parametrize("pairs", [0, 1, 50])
@pytest.mark.parametrize("name", USES)
def test_a_kernel_has_the_values_and_gradients_of_torch_in_double(name, pairs):
    torch.manual_seed(pairs)
    rows, labels, found = torch.randint(6, (pairs,)), torch.randint(12, (pairs,)), []
    given = torch.randn(6, 11), torch.randn(11, 9).T, torch.randn(pairs, 11)
    for dtype in (torch.float32, torch.float64):
        x, table, units = inputs = [own.to(dtype).requires_grad_() for own in map(torch.clone, given)]
        out = USES[name](x, rows, table, labels, units)
        found.append([out, *torch.autograd.grad((out + 1).sin().sum(), inputs, materialize_grads=True)])
    torch.testing.assert_close(*found, check_dtype=False, atol=1e-4, rtol=1e-4)
