"""Layered drawing of one acyclic graph whose vertices have sizes and ports.

All edges from one source share a lane, so a mask that feeds every layer costs one placeholder per row.
"""
