"""The two papers: each figure family's declaration, measures, plots and claims."""
