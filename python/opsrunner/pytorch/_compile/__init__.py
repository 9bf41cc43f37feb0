"""The backend for `torch.compile`. See docs/torch-compile.md."""
