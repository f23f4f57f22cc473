"""Replays training steps from a CUDA graph, which launches all of a step's small kernels at once."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor
from torch.optim import Optimizer

Step = Callable[[Tensor], Tensor]  # trains on the images at these indices, and returns their logits


@cache
def _stream() -> torch.cuda.Stream:
    """Return the stream to train on, since the default one cannot be captured."""
    return torch.cuda.Stream()


class Replay:
    """Captures a step anew in each epoch, because a graph fixes the learning rate and every address."""

    def __init__(self) -> None:
        self.graph: torch.cuda.CUDAGraph | None = None  # the last one, whose memory the next takes over

    def epoch(
        self, step: Step, batches: Sequence[Tensor], optimizer: Optimizer, memory: dict[str, Tensor]
    ) -> list[Tensor]:
        """Return `[step(batch) for batch in batches]`. A step must not read a result, nor count in Python.

        The first step runs without the graph, to make the optimizer's state. So do the last two, whose
        batches may be of another size.
        """
        if len(batches) < 4:
            return [step(batch) for batch in batches]

        _stream().wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(_stream()):
            all_logits = [step(batches[0])]
            indices = batches[1].clone()
            graph, logits = self._capture(step, indices, optimizer, memory)
            for batch in batches[1:-2]:
                indices.copy_(batch)
                graph.replay()
                all_logits.append(logits.clone())
            all_logits += [step(batch) for batch in batches[-2:]]
        # Not sooner: dropping the last graph frees a workspace that this one has captured.
        self.graph = graph
        torch.cuda.current_stream().wait_stream(_stream())
        return all_logits

    def _capture(
        self, step: Step, indices: Tensor, optimizer: Optimizer, memory: dict[str, Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        """Return a graph of one step on `indices`, and the tensor that each replay leaves its logits in."""
        graph = torch.cuda.CUDAGraph()
        memory_before = dict(memory)
        optimizer.zero_grad()
        _allow_capture(optimizer, True)
        torch.cuda.synchronize()
        graph.capture_begin(self.graph.pool() if self.graph else None, capture_error_mode="thread_local")
        try:
            logits = step(indices)
            # What one step replaces, the next must find at the old address.
            for name, tensor in memory_before.items():
                if memory[name] is not tensor:
                    memory[name] = tensor.copy_(memory[name])
        finally:
            graph.capture_end()
        _allow_capture(optimizer, False)
        return graph, logits


def _allow_capture(optimizer: Optimizer, allowed: bool) -> None:
    """Switch Adam's `capturable`. It computes the same either way, but warns of uncaptured steps when on."""
    for group in optimizer.param_groups:
        if "capturable" in group:
            group["capturable"] = allowed
