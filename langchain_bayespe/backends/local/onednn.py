"""Linear layers whose weights are laid out once for oneDNN, rather than again on every product."""

import torch
from torch import Tensor, nn

from langchain_bayespe.backends.local.hardware import tokens_per_pass


class OneDnnLinear(nn.Module):
    """Calls the two operators that `torch.compile` itself uses for frozen weights on a CPU."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        rows = tokens_per_pass(linear.weight.device)
        self.weight = nn.Buffer(torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), rows))
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")
        return outputs


def lay_out_weights(body: nn.Module, dtype: torch.dtype) -> None:
    """Replace the linear layers of a model on the CPU, where that pays and this build of torch allows it."""
    # Without AVX-512, torch's usual library multiplies float32 an eighth faster.
    slower = dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() == "AVX2"
    if slower or not _works(dtype):
        return
    for parent in [module for module in body.modules() if any(module.children())]:
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, OneDnnLinear(child))


def _works(dtype: torch.dtype) -> bool:
    # The operators are not part of torch's stable interface, so they are tried before they are trusted.
    linear = nn.utils.skip_init(nn.Linear, 8, 8, bias=False, dtype=dtype)  # type: ignore[no-untyped-call]
    linear.weight.data = torch.arange(64, dtype=dtype).view(8, 8)
    try:
        return torch.equal(OneDnnLinear(linear)(torch.eye(8, dtype=dtype)), linear.weight.T)
    except (AttributeError, RuntimeError):
        return False
