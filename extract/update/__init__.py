"""Bringing a store in line with a listing: which vectors still hold, which are to be made, and saving them.

Start at `store_update`, which goes from `matching` to `plan` and applies it. `saving` then takes the new vectors.
`unlabelled` keeps the clips that have no class yet in the listing, and `origins` leads from a row back to its file.
"""
