"""From a transformers folder to a step model's folder, without reading the weights."""
