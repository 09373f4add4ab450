"""The two fronts, the command line and the window, and the worker process that both drive."""
