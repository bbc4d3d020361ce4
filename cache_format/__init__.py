"""The Zarr store of clip and class vectors: schema, reader, writer and exchange files. Needs no torch."""
