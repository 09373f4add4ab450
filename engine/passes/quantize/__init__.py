"""The passes that quantize: static int8, dynamic int8, and 4- or 8-bit weights."""
