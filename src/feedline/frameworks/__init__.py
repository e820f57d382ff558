"""Adapters that hand batches to a framework. Each module imports its own framework, so none is imported here."""
