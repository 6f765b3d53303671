"""Starting ONNX Runtime, quietly and within this process's share of the cores."""

import os
from collections.abc import Mapping
from typing import Any

CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"


def runtime() -> Any:
    """The `onnxruntime` module."""
    # It reports usage to its makers unless this is set before its import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def open_session(
    graph: bytes, threads: int = 0, gpu: int | None = None, weights: Mapping[str, Any] = {}
) -> Any:
    """`weights` are the graph's external ones, as `OrtValue`s that the caller keeps alive."""
    options = runtime().SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads or _threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_mem_pattern = False  # it would set a second block of memory aside
    if weights:
        options.add_external_initializers(list(weights), list(weights.values()))
    providers = [_CPU] if gpu is None else [(CUDA, {"device_id": gpu}), _CPU]
    session = runtime().InferenceSession(graph, options, providers)
    # It keeps the graph's bytes only to fall back to another provider.
    session.disable_fallback()
    session._model_bytes = None
    return session


def _threads() -> int:
    """Left to itself, ONNX Runtime ignores this variable and any limit on cores."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit():
        return int(asked)
    import cv2

    return cv2.getNumberOfCPUs()
