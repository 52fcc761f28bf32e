"""The entry point of `dg-reid`. It is outside the package, whose `__init__` imports torch and torchreid."""

import atexit
import importlib.util
import os
import sys


def main() -> int:
    """Run a subcommand. The package's `__init__` is executed only if `dg_plugins.startup` is asked to.

    Importing this module has no effect, so a worker process that imports the console script gets the whole package.
    """
    if "dg_plugins" not in sys.modules and (spec := importlib.util.find_spec("dg_plugins")):
        package = sys.modules["dg_plugins"] = importlib.util.module_from_spec(spec)
        vars(package)["_is_deferred"] = True
    exit_status = None

    @atexit.register  # The first handler to be registered runs last.
    def skip_finalization() -> None:
        """Exit without destroying torch's objects, which takes most of a second. No plugin has run in this state."""
        if exit_status is not None and startup.is_imported_for_inference():
            os._exit(exit_status)  # `cli.main` has flushed the standard streams.

    from dg_plugins import cli, startup

    exit_status = cli.main()
    return exit_status
