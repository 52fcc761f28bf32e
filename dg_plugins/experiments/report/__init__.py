"""HTML reports of finished runs, and figures of ranked lists."""
