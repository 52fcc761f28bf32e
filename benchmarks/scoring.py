"""From embeddings to CMC and mAP. torchreid's side uses its Cython evaluator if the installed copy has it built.

With `--device cuda` the embeddings start on the host, as after embedding files, so the time includes their transfer.
"""

import time
from typing import Any

import torch
from common import SIZES, build_parser, generate_embeddings, get_peak_gb, measure_seconds, run_isolated
from torch.nn import functional as F

import dg_plugins
from dg_plugins.host import torchreid


def compute_host_map(query: torch.Tensor, gallery: torch.Tensor, *labels: object, rerank: bool) -> float:
    """Evaluate as torchreid's engine does."""
    query, gallery, distances = F.normalize(query), F.normalize(gallery), torchreid.metrics.compute_distance_matrix
    matrix = distances(query, gallery).numpy()
    if rerank:
        matrix = torchreid.utils.re_ranking(matrix, distances(query, query), distances(gallery, gallery))
    return torchreid.metrics.evaluate_rank(matrix, *labels)[1]


def measure_evaluation(side: str, size: str, rerank: bool, device: str) -> str:
    """Return the seconds, the peak GB beyond the embeddings, and the mAP."""
    inputs = generate_embeddings(size)
    options: dict[str, Any] = {"rerank": rerank, "device": device}
    if side == "ours" and device == "cuda":
        torch.ones(1, device=device).item()  # Creates the CUDA context, as the model would have.

    def measure_call() -> tuple[float, float]:
        start_time = time.perf_counter()
        if side == "ours":
            mean_ap = dg_plugins.evaluate(*inputs, **options).mAP
        else:
            mean_ap = compute_host_map(*inputs, rerank=rerank)
        return time.perf_counter() - start_time, mean_ap

    before = get_peak_gb()
    seconds, mean_ap = measure_call()
    summary = f"{seconds:.2f} s, {get_peak_gb() - before:.2f} GB, mAP {mean_ap:.6f}"
    if side == "ours" and device == "cuda":
        gpu_gb = torch.cuda.max_memory_allocated() / 1e9
        summary += f"; {gpu_gb:.2f} GB on the GPU, with the embeddings; a second call: {measure_call()[0]:.2f} s"
    return summary


def measure_product(size: str) -> float:
    query, gallery, *_ = generate_embeddings(size)
    return sum(measure_seconds(lambda rows=rows: rows @ gallery.T) for rows in query.split(2**29 // len(gallery)))  # type: ignore[misc]


if __name__ == "__main__":
    parser = build_parser(__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--rerank", action="store_true")
    parser.add_argument("--no-host", action="store_true", help="past Market's size it needs 20 GB or more")
    args = parser.parse_args()
    host = f"torchreid ({'Cython' if torchreid.metrics.rank.IS_CYTHON_AVAI else 'Python'})"
    for name in ["ours", host][: 2 - args.no_host]:
        print(f"{name}: {run_isolated(measure_evaluation, name, args.size, args.rerank, args.device)}")
    if not args.rerank and args.device == "cpu":
        print(f"the matrix product alone: {run_isolated(measure_product, args.size):.2f} s")
