"""`dg-reid embed`."""

from argparse import Namespace

from .commands import define_argument, parse_path, register_command
from .model_arguments import DEVICE, IMAGES, MODEL_ARGUMENTS, load_embedder


@register_command(
    "Compute the embeddings of images",
    *MODEL_ARGUMENTS,
    IMAGES,
    define_argument("-o", "--output", type=parse_path, required=True, metavar="FILE.npz"),
    DEVICE,
    imports_package=False,
)
def run_embed(args: Namespace) -> None:
    from ..data.readers.scan import find_images
    from ..inference.embedding_file import write_embeddings
    from ..utils.sharding import is_main_process, shard_command

    with shard_command():
        image_paths, embedder = find_images(args.images), load_embedder(args)
        write_embeddings(embedder, image_paths, args.output)
        if is_main_process():
            print(f"Wrote {len(image_paths)} embeddings of {embedder.width} dimensions to {args.output}")
