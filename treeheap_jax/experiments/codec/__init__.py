"""The experiments on codecs: `codec`, `distortion` and `occurrence`."""
