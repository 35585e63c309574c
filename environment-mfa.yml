# The Montreal Forced Aligner, which is optional and needs an environment of its own.
# docs/corpora.md says how to use it.
name: phonoprobe-mfa
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - montreal-forced-aligner=3.3.9
  - kalpy=0.9  # 0.10 removed a class that this version of the aligner imports
