"""`dg-reid train`."""

from argparse import Namespace

from ..errors import UserError
from .commands import OVERRIDES, define_argument, register_command


@register_command(
    "Train a model and evaluate it on the targets",
    define_argument("--config-file", metavar="FILE", help="a path, or a shipped config such as DG/demo"),
    define_argument(
        "--eval-only", action="store_true", help="only evaluate model.load_weights, or the model in data.save_dir"
    ),
    define_argument(
        "--resume", action="store_true", help="continue from the last checkpoint in data.save_dir, if there is one"
    ),
    define_argument(
        "--dry-run", action="store_true", help="validate the config, data and model, print the plan, and write nothing"
    ),
    OVERRIDES,
)
def run_train(args: Namespace) -> None:
    from ..config import load_config, read_settings
    from ..experiments.evaluation import evaluate_weights
    from ..experiments.launch import train

    if not (args.config_file or args.overrides):
        raise UserError("Specify a config, for example --config-file DG/demo. `dg-reid list configs` lists them.")
    cfg = load_config(args.config_file, args.overrides)
    if args.eval_only or cfg.test.evaluate:
        file_settings, overrides = read_settings(args.config_file), read_settings(None, args.overrides)
        evaluate_weights(file_settings, overrides, dry_run=args.dry_run, plugins=args.plugin)
    else:
        train(cfg, args.resume, dry_run=args.dry_run, plugins=args.plugin)
