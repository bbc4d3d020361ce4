"""Tables as LaTeX and Markdown, and the figures."""
