"""Finds stages, blocks and layers in a graph whose exporter recorded no modules.

`dataflow` reduces the graph to its activations, `regions` cuts that into single-entry single-exit regions, `stages`
gathers those by resolution, and `hierarchy` names and nests it all. No shapes are needed, so the result is the same
for all inputs. Every group is a run of a topological order, so folding one never makes a cycle.
"""
