"""The judge's page. It only shows what `judging` and `practice` decide."""
