"""Turns a trained model into the bytes of an ONNX or a .pt2 file."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from sassy_ray.exporting.onnx_runtime import INPUT, OUTPUT
from sassy_ray.exporting.refusal import NotExportable

MAX_ONNX_BYTES = 2 * 10**9  # of the weights. One ONNX file holds at most 2 GiB.
OPSET = 18  # the oldest that PyTorch's exporter writes, so that the most runtimes read it
TRACED_BATCH = 2  # PyTorch takes a size of 1 for a constant


class ImagesToProbabilities(nn.Module):
    """Takes (batch, 3, size, size) floats in [0, 1] through a trained model to each class's probability."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        # A traced model takes its input's layout in memory for granted. This is the one that it trained with.
        images = images.clone(memory_format=torch.channels_last)
        return self.model(images * 2 - 1).float().softmax(1)


def as_pt2(model: ImagesToProbabilities, size: int) -> bytes:
    """Return a file that `torch.export.load` reads with nothing but PyTorch."""
    program = _traced(model, size)
    for node in _nodes(program):
        if getattr(node.target, "namespace", "aten") not in ("aten", "prims", "higher_order"):
            raise NotExportable(f"it calls {node.target}, which PyTorch alone does not have")
        node.meta.pop("stack_trace", None)  # which holds the user's paths and lines of code
    file = io.BytesIO()
    with _exporter("PyTorch cannot save it"):
        torch.export.save(program, file)
    return file.getvalue()


def run_pt2(content: bytes, batches: list[np.ndarray]) -> list[np.ndarray]:
    """Return a .pt2 file's answers on each batch."""
    with _exporter("the exported file fails at some batch size"):
        loaded = torch.export.load(io.BytesIO(content)).module()
        return [loaded(torch.from_numpy(batch)).numpy() for batch in batches]


def as_onnx(model: ImagesToProbabilities, size: int) -> bytes:
    """Return an ONNX file that holds its own weights."""
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    if sum(tensor.nbytes for tensor in [*model.parameters(), *model.buffers()]) > MAX_ONNX_BYTES:
        raise NotExportable(
            f"its weights are over the {MAX_ONNX_BYTES // 10**9} GB that fit an ONNX file, unlike a .pt2 file"
        )
    program = _traced(model, size)
    with _exporter("it has no form in ONNX, though a .pt2 file may do"):
        converted = torch.onnx.export(
            program,
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            verbose=False,
        )
        assert converted
        ClearMetadataAndDocStringPass()(converted.model)  # which holds the user's paths and lines of code
        return converted.model_proto.SerializeToString()


def _traced(model: ImagesToProbabilities, size: int) -> ExportedProgram:
    """Record a model's operations for any batch size. The example is blank, since a .pt2 file keeps it."""
    example = torch.zeros(TRACED_BATCH, 3, size, size)
    trace = partial(torch.export.export, model, (example,), dynamic_shapes=({0: Dim("batch", min=1)},))
    was_fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # PyTorch's fused transformer layer has no form in ONNX
    try:
        with _exporter("PyTorch cannot trace it"):
            return trace(strict=False)
    except NotExportable:
        # Running the code turns `len(images)` into a constant. The strict tracer reads the code instead.
        with suppress(NotExportable), _exporter("PyTorch cannot trace it"):
            return trace(strict=True)
        raise
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fused)


def _nodes(program: ExportedProgram) -> Iterator[torch.fx.Node]:
    """Yield the operations of a program, and of any branches in it."""
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from module.graph.nodes


@contextmanager
def _exporter(failure: str) -> Iterator[None]:
    """Silence PyTorch's exporter, and turn its pages of error into the clause `failure` with a cause."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    except GuardOnDataDependentSymNode as error:
        raise NotExportable("which steps it takes depends on the values in an image") from error
    except MemoryError:
        raise
    except Exception as error:  # a model can fail to trace with any kind of exception
        if "Constraints violated (batch)" in str(error):
            raise NotExportable("its code fixes the batch size, or takes other steps for some") from error
        raise NotExportable(f"{failure} ({_root_cause(error)})") from error
    finally:
        logging.disable(level)


def _root_cause(error: BaseException) -> str:
    """Return the first line of the error that began a chain of them."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
