"""A researcher's own method, named `module:function`. docs/own-method.md states what the function returns."""
