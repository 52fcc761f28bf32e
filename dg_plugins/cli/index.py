"""`dg-reid index`."""

from argparse import Namespace
from typing import TYPE_CHECKING

from .commands import define_argument, parse_path, register_command
from .gallery_arguments import NAME_PATTERN, SOURCES
from .model_arguments import DEVICE, MODEL_ARGUMENTS, load_embedder

if TYPE_CHECKING:
    from ..inference import Embedder


@register_command(
    "Create a searchable gallery, or add to one",
    *MODEL_ARGUMENTS,
    SOURCES,
    define_argument("-o", "--output", type=parse_path, required=True, metavar="INDEX"),
    define_argument("--identity", metavar="ID", help="the identity of all these images"),
    define_argument("--camera", metavar="NAME", help="the camera of all these images"),
    NAME_PATTERN,
    define_argument("--time-format", default="", help="the strptime format of the times, if they are ambiguous"),
    define_argument(
        "--approximate", action="store_true", help="for millions of images: a quarter of the size, and faster"
    ),
    DEVICE,
    imports_package=False,
)
def run_index(args: Namespace) -> None:
    from ..inference.sharded_embedding import check_same_model, serve_embedding_requests, stop_embedding_servers
    from ..utils.sharding import is_main_process, shard_command

    with shard_command():
        check_same_model(embedder := load_embedder(args))
        if is_main_process():
            _update_index(args, embedder)
            stop_embedding_servers()
        else:
            serve_embedding_requests(embedder)


def _update_index(args: Namespace, embedder: "Embedder") -> None:
    from ..inference.gallery.addition import add_entries, check_destination
    from ..inference.gallery.database import count_entries, count_labels
    from ..inference.gallery.inputs import build_entries, read_inputs
    from ..inference.gallery.reader import IndexReader
    from ..inference.sharded_embedding import request_embeddings

    check_destination(args.output, embedder)
    labels = {"identity": args.identity, "camera": args.camera}
    inputs = read_inputs(args.images, embedder.width, labels, args.name_pattern)
    entries = build_entries(inputs, args.time_format)
    added_count, relabeled_count = add_entries(
        args.output,
        entries,
        lambda indices: request_embeddings(embedder, [inputs.items[index] for index in indices]),
        embedder,
        args.approximate,
    )
    with IndexReader(args.output).open_snapshot() as snapshot:
        label_counts = [f"{count} with {name}" for name, count in count_labels(snapshot.connection).items() if count]
        print(
            f"Added {added_count} of {len(entries)} images"
            + (f", and relabeled {relabeled_count}" if relabeled_count else "")
            + f". {args.output} now holds {count_entries(snapshot.connection)}"
            + (f" ({', '.join(label_counts)})" if label_counts else "")
            + (f"; its recall of the 10 nearest neighbors is {snapshot.recall:.1%}" * snapshot.manifest["approximate"])
        )
