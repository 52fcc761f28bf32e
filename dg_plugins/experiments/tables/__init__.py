"""Tables that compare sweeps and runs over seeds, as text, CSV, Markdown and LaTeX."""
