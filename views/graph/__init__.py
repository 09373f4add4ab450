"""The graph view: `layout` places the nodes, `canvas` paints them, and `panel` adds selection and search."""
