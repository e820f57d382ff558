"""Flat files of tokens, as nanoGPT, llm.c and Megatron write them."""
