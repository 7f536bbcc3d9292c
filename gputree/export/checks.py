"""What no export can express."""

from typing import Any


def refuse_to_raise_errors(model: Any, target: str) -> None:
    if model.handle_unknown == "error" and model._fitted().schema.is_categorical.any():
        raise ValueError(
            f"{target} cannot refuse an unseen category as handle_unknown='error' asks. "
            "Export the model with handle_unknown='missing'."
        )
