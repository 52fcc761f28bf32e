"""One query in a resident gallery with labels, beside bare faiss on the same shards, on generated 512-d clusters."""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import faiss
import numpy as np

import dg_plugins
from dg_plugins.inference.gallery.reader import IndexReader
from dg_plugins.inference.model_file import ModelFile

WIDTH, QUERY_COUNT, IMAGES_PER_IDENTITY, CAMERA_COUNT = 512, 100, 25, 10


def generate_embeddings(identities: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((identities.max() + 1, 64), np.float32)[identities]
    embeddings = (centers + rng.standard_normal(centers.shape, np.float32) / 2) @ rng.standard_normal(
        (64, WIDTH), np.float32
    )
    faiss.normalize_L2(embeddings)
    return embeddings


def measure_milliseconds(functions: dict[str, Callable[[np.ndarray], object]], queries: np.ndarray) -> dict[str, float]:
    """Return each function's median time per query. They take turns, so that other load affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in functions}
    for query in queries:
        for name, function in functions.items():
            start_time = time.perf_counter()
            function(query[None])
            times[name].append(1000 * (time.perf_counter() - start_time))
    return {name: float(np.median(values)) for name, values in times.items()}


def run_benchmark(directory: Path, count: int, approximate: bool) -> None:
    rows = np.arange(count)
    identities = rows // IMAGES_PER_IDENTITY
    new_identities = identities[-1] + 1 + np.arange(QUERY_COUNT)  # The harder case for an approximate index.
    embeddings, queries = np.split(generate_embeddings(np.concatenate([identities, new_identities])), [count])
    model_file = ModelFile(directory.parent / "model.pth", b"")  # No image is embedded, so no model runs.
    model = dg_plugins.Embedder(np.asarray, model_file.path, "none", (1, 1), WIDTH, model_file=model_file)
    gallery = dg_plugins.Gallery(directory, model, approximate=approximate)
    start_time = time.perf_counter()
    gallery.add(embeddings, identity=identities, camera=rows % CAMERA_COUNT, frame=rows, time=rows // 30)
    print(f"{count:,}, {'approximate' if approximate else 'exact'}: added in {time.perf_counter() - start_time:.1f} s")
    if approximate:
        expected_rows = faiss.knn(queries, embeddings, 10, faiss.METRIC_INNER_PRODUCT)[1]
        retrieved_rows = np.array([[match["frame"] for match in row["matches"]] for row in gallery.search(queries, 10)])
        with IndexReader(directory).open_snapshot() as snapshot:
            recall = (expected_rows[:, :, None] == retrieved_rows[:, None]).any(2).mean()
            print(f"  recall at 10: {recall:.3f}, and as reported: {snapshot.recall:.3f}")
    indexes = [faiss.read_index(str(path)) for path in directory.glob("*.faiss")]
    functions: dict[str, Callable[[np.ndarray], object]] = {
        "bare faiss": lambda query: [index.search(query, 10) for index in indexes],
        "Gallery": lambda query: gallery.search(query, 10),
        "filtered by camera and time": lambda query: gallery.search(query, 10, exclude_camera=0, after=10),
        "grouped by identity": lambda query: gallery.search(query, 10, group_by_identity=True),
    }
    for name, milliseconds in measure_milliseconds(functions, queries[: 21 if count > 100_000 else None]).items():
        print(f"  one query, {name}: {milliseconds:.2f} ms")
    start_time = time.perf_counter()
    gallery.remove(identity=0)
    print(f"  removed one identity in {time.perf_counter() - start_time:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", type=int, nargs="+", default=[1000, 10_000, 1_000_000])
    args = parser.parse_args()
    for count, approximate in itertools.product(args.vectors, (False, True)):
        with tempfile.TemporaryDirectory() as temporary_directory:
            run_benchmark(Path(temporary_directory, "gallery"), count, approximate)
