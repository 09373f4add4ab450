"""Ties the panes in `views` to the window's state and its controllers. `table.py` lists them."""
