"""Build the feature cache of a large store ahead of training.

It takes the arguments of `wlstme train`.
"""

from wlstme.cli.commands.train import OVERRIDES, add_arguments

__all__ = ["OVERRIDES", "add_arguments"]
