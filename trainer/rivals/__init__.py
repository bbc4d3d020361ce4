"""The methods that GIL is compared with. Each is one file, and one line in `gil.trainer.methods`."""
