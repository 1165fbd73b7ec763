"""What makes PyTorch quick on a GPU: fused kernels, and CUDA graphs to launch them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """Applies `torch.compile` if there is a GPU. On a CPU it gains nothing."""
    return torch.compile(function) if torch.cuda.is_available() else function


def cuda_graph(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Captures a step whose inputs stay in place, and returns the function that replays it."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # the optimiser and the libraries must allocate before the capture
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()

    def replay(captured: Callable[[], Tensor]) -> Tensor:
        graph.replay()
        return result

    # A graph holds only addresses. Unless the step is kept, its weights and inputs are freed and overwritten.
    return functools.partial(replay, step)
