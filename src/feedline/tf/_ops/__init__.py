"""The array and math operations at the top of `tf`, which has every name in this `__all__`."""

__all__: list[str] = []
WAYS: dict[str, str] = {}  # Advice for missing names at the top of `tf`.
