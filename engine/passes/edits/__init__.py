"""Edits: the changes that a user asks for by name. Each makes a step, as a pass does."""
