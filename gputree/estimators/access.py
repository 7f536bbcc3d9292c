"""What the other packages may ask of a fitted estimator, beyond its public methods and `fitted(model)`."""

from typing import Any

from gputree.core.types import Array
from gputree.data.schema import Schema
from gputree.data.table import Table
from gputree.estimators.base import BaseModel


def own_parameters(model: BaseModel) -> dict[str, Any]:
    """Those of gputree's class, whatever a user's subclass makes of them."""
    return model._parameters()


def table_for(model: BaseModel, X: Any) -> Table:
    """Read as the model read its training table."""
    return model._table(X)


def table_by_schema(model: BaseModel, X: Any, schema: Schema) -> Table:
    """Read by another schema than the model's, and without notices."""
    return model._read(X, schema, False, "X", warns=False)


def known_target(model: BaseModel, y: Array, classes: Array | None) -> Array:
    """Numbers, or indices into the classes with -1 for any other."""
    return model._known_target(y, classes)


def values_of(model: BaseModel, table: Table) -> Array:
    """(rows, columns) of class shares or predictions, on the host."""
    return model._values(table)


def leaves_of(tree: BaseModel, table: Table) -> Array:
    """The leaf that each row reaches in a single tree, on the host."""
    return tree._leaves(table)
