"""What the model's middle layers make of an input. They tell labels apart better than its last layer does."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Shares of the model's depth. Saved fits depend on them.
_DEPTHS = (0.625, 0.75, 0.875)
_OVER_THE_INPUT, _AT_THE_ANSWER = slice(0, 2), slice(1, 3)


def middle_layers(layers: Sequence[Tensor], sequence: int = 0) -> Tensor:
    """One sequence's states [tokens, depths, features], from a model's `hidden_states`."""
    return torch.stack([layers[round(depth * (len(layers) - 1))][sequence] for depth in _DEPTHS], dim=1)


def summarise(input_states: Tensor, answer_state: Tensor) -> bytes:
    """The mean over the input's tokens and the state where the answer starts, as `Reading.hidden_states`."""
    summary = torch.cat([_unit(input_states[:, _OVER_THE_INPUT]).mean(0), _unit(answer_state[_AT_THE_ANSWER])])
    return summary.flatten().to("cpu", torch.float16).numpy().tobytes()


def summarise_spans(states: Tensor, spans: Sequence[range]) -> bytes:
    """The mean over each span's tokens."""
    means = [_unit(states[span.start : span.stop, _OVER_THE_INPUT]).mean(0) for span in spans]
    return torch.stack(means).flatten().to("cpu", torch.float16).numpy().tobytes()


def _unit(states: Tensor) -> Tensor:
    """A few tokens have states hundreds of times as long as the others', which would drown them."""
    return torch.nn.functional.rms_norm(states.float(), states.shape[-1:])
