"""Declares a read-only catalog: schemas of tables, views and macros, which a client attaches."""

from ._authoring.catalogs import Catalog
from ._contents import Column, ForeignKey, Macro, Schema, Statistics, Table, View

__all__ = ["Catalog", "Column", "ForeignKey", "Macro", "Schema", "Statistics", "Table", "View"]
