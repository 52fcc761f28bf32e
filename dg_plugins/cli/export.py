"""`dg-reid export`."""

from argparse import Namespace

from ..inference.input_formats import INPUT_FORMATS
from .commands import define_argument, parse_path, register_command
from .model_arguments import MODEL_ARGUMENTS


@register_command(
    "Export to ONNX or OpenVINO, and check the result against PyTorch",
    *MODEL_ARGUMENTS,
    define_argument("-o", "--output", type=parse_path, required=True, metavar="FILE.onnx|FILE.xml"),
    define_argument("--int8", metavar="IMAGE_DIRECTORY", help="quantize an OpenVINO model, calibrated on these images"),
    define_argument(
        "--input-format",
        choices=INPUT_FORMATS,
        help="give an ONNX model the float NCHW input that this tracker supplies",
    ),
)
def run_export(args: Namespace) -> None:
    from ..data.readers.scan import find_images
    from ..inference.export import export_model

    int8_images = find_images([args.int8]) if args.int8 else ()
    cosines = export_model(
        args.model, args.output, int8_images, args.model_name, args.size, input_format=args.input_format
    )
    print(
        f"Wrote {args.output}. Cosine with PyTorch on {len(cosines)} images: "
        f"mean {cosines.mean():.5f}, lowest {cosines.min():.5f}"
    )
