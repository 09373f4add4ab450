"""Layered (Sugiyama) drawing of one acyclic graph whose vertices have sizes and ports.

`rows` assigns and orders the layers, `columns` assigns x coordinates, and `wiring` routes the edges. All edges from
one source form a net and share a lane, so a mask that feeds every layer costs one dummy vertex per row.
"""
