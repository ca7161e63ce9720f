"""Registry to text: one emitter for each output."""
