"""The experiments on codecs. `distortion` and `occurrence` train theirs as `codec` does."""
