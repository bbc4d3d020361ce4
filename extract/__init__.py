"""Videos and class texts to vectors: listings, decoding, backbones and the pipeline.

torch is imported only when there is something to encode, so that decoding workers and runs over a
finished cache start quickly.
"""
