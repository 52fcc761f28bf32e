from setuptools import find_packages, setup

# The wheel includes the top-level configs directory as dg_plugins.configs.
setup(packages=[*find_packages(include=["dg_plugins*"]), "dg_plugins.configs"])
