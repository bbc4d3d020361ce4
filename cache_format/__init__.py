"""The Zarr store of clip and class vectors, through which extraction and training meet. Needs no torch.

Start at `schema`, which says what a store holds. `reader` and `writer` are the only ways into one, and `fusion` reads
several as one. `shared` lets the reader into a zip or a URL. The rest is what all packages share: errors, names, files
and downloads.
"""
