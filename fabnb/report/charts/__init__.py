"""The figures of each chapter, in a module named after its notebook.

Each is a function `plot_<what>` that takes data and returns a figure, with no title: the notebook
gives that to `report.show`. `fabnb.report` offers them all.
"""
