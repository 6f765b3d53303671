"""Textons: each pixel labelled by the cluster of its responses to a filter bank."""

from functools import cache

import cv2
import numpy as np

from saliency_core.regions.contours.half_discs import NORMALS, turned_grid

TEXTON_COUNT = 32
_SIGMA = 2.0
_ELONGATION = 3
_SAMPLES = 4096
_ROUNDS = 10


def textons(grey: np.ndarray) -> np.ndarray:
    """(H, W) uint8 labels below TEXTON_COUNT, from k-means on this uint8 picture alone."""
    values = grey.astype(np.float32)
    filtered = [cv2.filter2D(values, -1, k, borderType=cv2.BORDER_REFLECT) for k in _filter_bank()]
    # Without rounding, k-means would find texture in the arithmetic noise of a flat area.
    responses = np.rint(np.stack(filtered).reshape(len(filtered), -1) * 16).T
    sample = responses[np.random.default_rng(0).integers(len(responses), size=_SAMPLES)]
    return _nearest(responses, _k_means(sample)).astype(np.uint8).reshape(grey.shape)


def _k_means(sample: np.ndarray) -> np.ndarray:
    distinct, first_seen = np.unique(sample, axis=0, return_index=True)
    centres = distinct[np.argsort(first_seen)[:TEXTON_COUNT]]
    for _ in range(_ROUNDS):
        members = _nearest(sample, centres) == np.arange(len(centres))[:, None]
        members = members[members.any(axis=1)].astype(np.float32)
        centres = members @ sample / members.sum(axis=1, keepdims=True)
    return centres


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    closeness = points @ centres.T
    closeness -= (centres**2).sum(axis=1) / 2
    return closeness.argmax(axis=1)


@cache
def _filter_bank() -> list[np.ndarray]:
    """An odd and an even Gaussian derivative at each orientation, and a centre-surround."""
    kernels = []
    for normal in NORMALS:
        across, along = turned_grid(5, normal)
        across, along = across * _ELONGATION / _SIGMA, along / _SIGMA
        envelope = np.exp(-(across**2 + along**2) / 2)
        kernels += [across * envelope, (across**2 - 1) * envelope]
    squared = (np.hypot(*turned_grid(5, 0)) / _SIGMA) ** 2
    kernels.append(_ELONGATION**2 * np.exp(-squared * _ELONGATION**2 / 2) - np.exp(-squared / 2))
    centred = [kernel - kernel.mean() for kernel in kernels]
    return [(kernel / np.abs(kernel).sum()).astype(np.float32) for kernel in centred]
