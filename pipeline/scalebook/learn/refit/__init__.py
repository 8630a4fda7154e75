"""Answer a fit's questions part by part, and keep the answers, so that a refit reads only what is new."""
