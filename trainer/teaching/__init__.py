"""Teaching a saved model more, without the clips that it learned from."""
