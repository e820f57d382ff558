"""Calling users' functions, which may hold tokenizers, handles, generators and buffers."""
