"""PySODMetrics' figures, under our names."""

import warnings

import numpy as np
import py_sod_metrics as sod


def oracle_figures(pairs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        f, mae, s, e = sod.Fmeasure(), sod.MAE(), sod.Smeasure(), sod.Emeasure()
        weighted = sod.WeightedFmeasure()
        overlap = sod.FmeasureV2()
        overlap.add_handler(
            "iou", sod.IOUHandler(with_dynamic=False, with_adaptive=False, with_binary=True)
        )
        for saliency, mask in pairs:
            for metric in (f, mae, s, e, weighted, overlap):
                metric.step(saliency, mask.astype(np.uint8) * 255)
    f, e = f.get_results(), e.get_results()["em"]
    precision, recall = f["pr"]["p"], f["pr"]["r"]
    pooled = 1.3 * precision * recall / np.maximum(0.3 * precision + recall, 1e-300)
    figures = {
        "max_f": pooled.max(),
        "max_mean_f": f["fm"]["curve"].max(),
        "mean_f": f["fm"]["curve"].mean(),
        "adaptive_f": f["fm"]["adp"],
        "weighted_f": weighted.get_results()["wfm"],
        "mae": mae.get_results()["mae"],
        "s_measure": s.get_results()["sm"],
        "max_e": e["curve"].max(),
        "mean_e": e["curve"].mean(),
        "adaptive_e": e["adp"],
        "iou": overlap.get_results()["iou"]["binary"],
    }
    curves = {"precision": precision, "recall": recall, "f": f["fm"]["curve"], "e": e["curve"]}
    return figures, {key: curve[::-1] for key, curve in curves.items()}
