"""The results as text, JSON, plots and one HTML page."""
