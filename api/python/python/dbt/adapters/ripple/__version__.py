"""The version that `dbt --version` shows."""

from ripple_engine._native import VERSION

version = VERSION
