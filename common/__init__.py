"""The rules that both the build and the runtime follow. It needs only the standard library."""
