"""The window's widgets. They take the engine's records and emit signals."""
