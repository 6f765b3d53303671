"""The unit of cost: one float32 pass of DINOv2-S at 308×308 on one thread."""

import statistics
import time
from functools import cache


@cache
def _forward():
    import timm
    import torch

    torch.set_num_threads(1)
    # The time does not depend on the weights' values, so nothing is downloaded.
    network = timm.create_model("vit_small_patch14_dinov2.lvd142m", img_size=308).eval()
    photo = torch.randn(1, 3, 308, 308)
    forward = torch.inference_mode()(lambda: network(photo))
    forward()
    return forward


def yardstick_seconds(repeats=9):
    forward = _forward()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        forward()
        times.append(time.process_time() - start)
    return statistics.median(times)
