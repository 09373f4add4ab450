"""What a language model needs besides its graph: its folder, its settings, its prompt and the inputs of each step."""
