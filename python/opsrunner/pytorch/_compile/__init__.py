"""The backend for `torch.compile`. See docs/guides/torch-compile.md."""
