"""Plain torch modules. They take sizes and tensors, never a config or a file."""
