"""The window's commands: a table of data, and the menus and toolbars that are built from it."""
