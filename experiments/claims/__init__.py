"""The claims of each experiment. Each module has `judge`, which tests them on results, and `state`.

`state` words a claim from its name and figures alone: the measured value first, and then what the claim
needs. So a report can word the claims that an earlier release stored.
"""
