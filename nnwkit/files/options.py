"""The names of the options that open a model. `nnw --help` loads this, so it stays light."""

from typing import Any

MODES = ("train_mode", "frozen", "positional", "noise")  # as `Session` takes them
RECIPE_OPTIONS = ("nets", "files", "history", "warmup")  # which mean nothing without a recipe
OPENING_OPTIONS = ("recipe", "revision", *RECIPE_OPTIONS)


def is_given(value: object) -> bool:
    """A repeatable flag that was left out comes as an empty collection."""
    return value not in (None, (), [], {})


def without_modes(options: dict[str, Any]) -> dict[str, Any]:
    """For a pipeline, which took its modes when it was opened."""
    return {name: value for name, value in options.items() if name not in MODES}
