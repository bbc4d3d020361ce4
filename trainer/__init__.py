"""Cached vectors to models and scores. Loads no decoder and no pretrained model."""
