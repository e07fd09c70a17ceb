"""The DWD layer: typed facts and the instrument dimension, merged from ODS inside PostgreSQL."""
